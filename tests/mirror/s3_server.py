"""A real S3 server on loopback, and a link to it that a test can cut or hold."""

import contextlib
import json
import os
import socket
import subprocess
import threading
from pathlib import Path

from harness import free_ports, wait_for

ACCESS_KEY, SECRET_KEY = "test-access-key", "wJalrXUtnFEMI-not-a-real-secret"
BUCKET = "runs"


def client_environment(port):
    """With these, a client has no reason to ask anyone but our server, nor to read the user's own credentials."""
    foreign = ("AWS_", "RCLONE_", "GOOGLE_", "SLURM_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return kept | {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "RCLONE_CONFIG": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }


class Server:
    def __init__(self, folder):
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port, self.ports = ports["s3.port"], ports.values()
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self.log = folder / "log"

    def __enter__(self):
        def takes_objects():
            assert self.process.poll() is None, self.log.read_text()[-3000:]
            return self.rclone("rcat", f":s3:{BUCKET}/ready", input=b"ready", check=False).returncode == 0

        try:
            wait_for(takes_objects, "the S3 server")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        # It has no option that moves all of its Unix sockets.
        for port in self.ports:
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()

    def rclone(self, *arguments, check=True, **options):
        settings = "--s3-env-auth", "--s3-provider=Other", f"--s3-endpoint=http://127.0.0.1:{self.port}"
        command = ["rclone", *settings, "--retries=1", "--low-level-retries=1", *arguments]
        return subprocess.run(command, env=client_environment(self.port), capture_output=True, check=check, **options)

    def objects(self, path):
        return self.rclone("lsf", f":s3:{BUCKET}/{path}").stdout.decode().split()


class Link:
    """Passes TCP connections on to the server, and counts their bytes."""

    def __init__(self, server_port):
        self.server_port = server_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.changed = threading.Condition()
        self.connections = []
        self.is_cut = False
        self.passed = {"up": 0, "down": 0}
        self.limits = {}
        self.is_holding = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def hold_after(self, direction, count):
        """Lets so many more bytes through, and then keeps the connections open and silent."""
        with self.changed:
            self.limits[direction] = self.passed[direction] + count

    def cut(self):
        with self.changed:
            self.is_cut, self.is_holding, self.limits = True, False, {}
            for connection in self.connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
                connection.close()
            self.connections.clear()
            self.changed.notify_all()

    def mend(self):
        self.cut()
        self.is_cut = False

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self.listener.accept()[0]:
                with self.changed:
                    if self.is_cut:
                        client.close()
                        continue
                    server = socket.create_connection(("127.0.0.1", self.server_port))
                    self.connections += [client, server]
                for way in ((client, server, "up"), (server, client, "down")):
                    threading.Thread(target=self._pass_on, args=way, daemon=True).start()

    def _pass_on(self, source, target, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                with self.changed:
                    while self.passed[direction] >= self.limits.get(direction, float("inf")):
                        self.is_holding = True
                        self.changed.wait()
                    self.passed[direction] += len(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
