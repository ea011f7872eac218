"""Machines of our own: each has a host name and a network namespace, and a cable to one switch."""

import os
import subprocess


class Namespace:
    """It lives as long as the `cat` that holds it."""

    def __init__(self, *unshare):
        self.holder = subprocess.Popen([*unshare, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.holder.stdin.write(b".")
        assert self.holder.stdout.read(1), "cannot create a network namespace"
        user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self.holder.pid}", *user, "--net", "--uts"]

    def run(self, script):
        path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
        subprocess.run([*self.enter, "sh", "-ec", script], check=True, env=os.environ | {"PATH": path})

    def close(self):
        self.holder.communicate()


class Network:
    master = "10.77.0.1"

    def __init__(self, machines):
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        self.switch = Namespace("unshare", *user, "--net", "--uts")
        self.switch.run("ip link add switch type bridge; ip link set switch up")
        self.machines = [Namespace(*self.switch.enter, "unshare", "--net", "--uts") for _ in range(machines)]
        for number, machine in enumerate(self.machines):
            self.switch.run(
                f"ip link add port{number} type veth peer name eth0 netns {machine.holder.pid};"
                f"ip link set port{number} master switch up"
            )
            machine.run(
                f"hostname host{number};"
                f"ip address add 10.77.0.{number + 1}/24 dev eth0; ip link set eth0 up; ip link set lo up"
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for namespace in (*self.machines, self.switch):
            namespace.close()

    def cut_off(self, number):
        """Its packets vanish, and neither side is told."""
        self.switch.run(f"ip link set port{number} nomaster")

    def reconnect(self, number):
        self.switch.run(f"ip link set port{number} master switch")
