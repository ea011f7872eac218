"""The shipped manifest before a real API server and Job controller, on loopback. The tests play the kubelet."""

import json
import os
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from harness import SUPERVISE, TOY, Sandbox, free_ports, wait_for, weights
from transcripts import follow

MANIFEST = Path(__file__).parents[2] / "examples/cluster/job.yaml"
BIN = Path(os.environ["KUBERNETES_BIN"])


def start_servers(box):
    """Returns the path of a kubeconfig for them."""
    store, peer, api = free_ports(3)
    token = uuid.uuid4().hex
    (box.path / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    config = {
        "clusters": [
            {"name": "test", "cluster": {"server": f"https://127.0.0.1:{api}", "insecure-skip-tls-verify": True}}
        ],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (box.path / "kubeconfig").write_text(json.dumps(config))
    box.start(BIN / "openssl", "genrsa", "-out", "accounts.key", 2048).ends()
    box.start(
        BIN / "etcd",
        f"--listen-client-urls=http://127.0.0.1:{store}",
        f"--advertise-client-urls=http://127.0.0.1:{store}",
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
    )
    server = box.start(
        BIN / "kube-apiserver",
        f"--etcd-servers=http://127.0.0.1:{store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={api}",
        "--cert-dir=certificates",
        "--token-auth-file=tokens.csv",
        "--service-account-issuer=test",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--disable-admission-plugins=ServiceAccount",
    )
    server.until(lambda: kubectl(box.path, "get", "--raw=/readyz").returncode == 0)
    box.start(
        BIN / "kube-controller-manager",
        "--kubeconfig=kubeconfig",
        "--controllers=job-controller",
        "--leader-elect=false",
        "--secure-port=0",
    )


def kubectl(home, *words, text=None):
    # The tests poll with it, and the servers need the CPU too.
    time.sleep(0.2)
    command = [BIN / "kubectl", "--kubeconfig=kubeconfig", "--cache-dir=cache", *words]
    return subprocess.run(command, cwd=home, input=text, capture_output=True, text=True)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("kubernetes")) as box:
        # Inside a pod, these would lead to that pod's own cluster.
        box.env = {name: value for name, value in box.env.items() if not name.startswith("KUBERNETES_")}
        try:
            start_servers(box)
            yield box.path
        finally:
            for job in box.jobs:
                job.process.kill()
                job.process.wait()


class AppliedJob:
    def __init__(self, home):
        self.home = home
        self.namespace = uuid.uuid4().hex
        self.call("create", "namespace", self.namespace)
        self.call("apply", "--validate=strict", "--warnings-as-errors", "-f", MANIFEST)

    def call(self, *words):
        done = kubectl(self.home, "--namespace", self.namespace, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *what):
        return json.loads(self.call("get", "-o", "json", *what))

    def pod(self, index):
        """Waits for a pod with this index that has not ended."""
        query = ["-l", f"batch.kubernetes.io/job-completion-index={index}", "--field-selector=status.phase=Pending"]
        return wait_for(lambda: self.get("pods", *query)["items"], f"pod {index}")[0]

    def end_pod(self, index, code, conditions=()):
        container = {"name": "train", "state": {"terminated": {"exitCode": code}}}
        container |= {"image": "trainer", "imageID": "", "ready": False, "restartCount": 0}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
        status["conditions"] = [{"type": name, "status": "True"} for name in conditions]
        name = self.pod(index)["metadata"]["name"]
        self.call("patch", "pod", name, "--subresource=status", "-p", json.dumps({"status": status}))

    def until(self, condition):
        def reached():
            return [
                found for found in self.get("job/train")["status"].get("conditions", []) if found["type"] == condition
            ]

        return wait_for(reached, condition)[0]


def test_the_server_would_notice_a_mistake(home):
    for right, wrong in [("podFailurePolicy:", "podFailurPolicy:"), ("[75]", "[0]"), ("Never", "OnFailure")]:
        text = MANIFEST.read_text().replace(right, wrong)
        refusal = kubectl(home, "apply", "--validate=strict", "--dry-run=server", "-f", "-", text=text)
        assert wrong.strip(":[]") in refusal.stderr
        assert refusal.returncode != 0


def test_the_commands_print_what_the_guide_shows(home, tmp_path):
    shutil.copy(MANIFEST, tmp_path)
    with Sandbox(tmp_path) as box:
        box.env = {name: value for name, value in box.env.items() if not name.startswith("KUBERNETES_")}
        box.env |= {"PATH": f"{BIN}:{box.env['PATH']}", "KUBECONFIG": str(home / "kubeconfig"), "HOME": str(tmp_path)}
        follow(box, "docs/guides/kubernetes.md")


def test_the_pods_that_it_makes_find_each_other_and_train(home, tmp_path):
    job = AppliedJob(home)
    pods = [job.pod(index) for index in range(2)]
    service = job.get("service/train")
    assert service["spec"]["selector"].items() <= pods[0]["metadata"]["labels"].items()
    assert pods[0]["spec"]["subdomain"] == service["metadata"]["name"]
    # Only what needs a real cluster is replaced: DNS, the volume and the GPUs.
    local = ["--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}", "--run-dir=run", "--nproc-per-node=2"]
    with Sandbox(tmp_path) as box:
        nodes = []
        for pod in pods:
            [container] = pod["spec"]["containers"]
            env = {}
            for variable in container["env"]:
                kind, key, _ = variable["valueFrom"]["fieldRef"]["fieldPath"].split("'")
                env[variable["name"]] = pod["metadata"][kind.removeprefix("metadata.").rstrip("[")][key]
            program, *flags, dashes = (word.replace("$(JOB_UID)", env["JOB_UID"]) for word in container["command"])
            assert program == Path(SUPERVISE).name
            assert "--master-addr={hostname}.{subdomain}".format(**pods[0]["spec"]) in flags
            nodes.append(box.start(SUPERVISE, *flags, *local, dashes, TOY, env=env))
        assert "rank 3 leaves at 100" in nodes[1].ends().out
        assert weights(nodes[0].ends().out) == box.undisturbed()
    for index in range(2):
        job.end_pod(index, 0)
    job.until("Complete")


@pytest.mark.parametrize(
    ("code", "conditions", "counted"), [(75, [], 0), (137, ["DisruptionTarget"], 0), (137, [], 1), (255, [], 1)]
)
def test_a_stopped_or_killed_pod_is_replaced(home, code, conditions, counted):
    job = AppliedJob(home)
    job.end_pod(1, code, conditions)
    for index in (1, 0):
        job.end_pod(index, 0)
    job.until("Complete")
    assert job.get("job/train")["status"].get("failed", 0) == counted


@pytest.mark.parametrize("code", [1, 125, 127, 139])
def test_giving_up_fails_the_job_at_once(home, code):
    job = AppliedJob(home)
    job.end_pod(1, code)
    assert job.until("FailureTarget")["reason"] == "PodFailurePolicy"
