"""Pods with the variables that Kubeflow's operators set. Loopback stands in for the names of their Services."""

import json
import os
import signal
import sys

import pytest
from harness import BUILD, TOY, free_ports, weights

SCRIPT = """\
import json, os, socket
if os.environ["RANK"] == "0":  # As init_process_group() does.
    socket.create_server((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))).close()
os.write(1, json.dumps(dict(os.environ)).encode() + b"\\n")
"""
PYTHON = ["--", sys.executable, "train.py"]


def old_pytorch_job(pod, port):
    """A Master and a Worker, before the operator set PET_* variables for them."""
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": 2, "RANK": pod, "PYTHONUNBUFFERED": 0}


def pytorch_job(pod, port, ranks="auto"):
    size = {"WORLD_SIZE": 2 if ranks == "auto" else 2 * ranks, "PET_NNODES": 2, "PET_NPROC_PER_NODE": ranks}
    place = {"PET_NODE_RANK": pod, "PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": port}
    return old_pytorch_job(pod, port) | size | place


def pytorch_job_of_2_ranks(pod, port):
    return pytorch_job(pod, port, 2)


def elastic_pytorch_job(_, port):
    """Workers only, with an elasticPolicy that gives no nProcPerNode."""
    meeting = {"PET_RDZV_BACKEND": "c10d", "PET_RDZV_ENDPOINT": f"127.0.0.1:{port}", "PET_RDZV_ID": "job"}
    return meeting | {
        "PET_NNODES": "1:2",
        "PET_MAX_RESTARTS": 100,
        "PET_RDZV_CONF": "last_call_timeout=200,read_timeout=60",
    }


def train_job(pod, port):
    place = {"PET_NODE_RANK": pod, "JOB_COMPLETION_INDEX": pod, "PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": port}
    return place | {"PET_NNODES": 2, "PET_NPROC_PER_NODE": "auto"}


def start(box, operator, *words, **more):
    (box.path / "train.py").write_text(SCRIPT)
    [port] = free_ports(1)
    pods = [
        operator(pod, port) | {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""} | more
        for pod in range(2)
    ]
    return [box.supervise(*words, env={name: str(value) for name, value in pod.items()}) for pod in pods]


def places(pods):
    found = [json.loads(line) for pod in pods for line in pod.ends().out.splitlines()]
    return sorted((int(rank["RANK"]), int(rank["WORLD_SIZE"])) for rank in found)


@pytest.mark.parametrize(
    ("operator", "words", "ranks"),
    [
        (old_pytorch_job, PYTHON, 2),
        (old_pytorch_job, ["--nproc-per-node=2", "train.py"], 4),
        (pytorch_job, PYTHON, 2),
        (pytorch_job_of_2_ranks, ["train.py"], 4),
        (elastic_pytorch_job, PYTHON, 2),
        (train_job, ["train.py"], 2 * len(os.sched_getaffinity(0))),
    ],
)
def test_the_pods_are_one_pool(box, operator, words, ranks):
    assert places(start(box, operator, *words)) == [(rank, ranks) for rank in range(ranks)]
    assert len(box.events("attempt")[0]["members"]) == 2


def test_a_rank_that_is_killed_in_a_worker_pod_is_restarted_with_the_masters(box):
    master, worker = start(box, pytorch_job_of_2_ranks, "--no-adapt", "--", TOY, "steps=30", "at=step:12:3:kill")
    worker.ends()
    assert weights(master.ends().out) == box.undisturbed("steps=30")
    assert [(failure["cause"], failure["rank"]) for failure in box.status()["failures"]] == [("killed", 3)]


def test_more_ranks_than_the_command_alone_would_be_are_announced(box):
    pods = start(box, pytorch_job, *PYTHON, LD_LIBRARY_PATH=BUILD / "tests/lib", CUDA_VISIBLE_DEVICES="0,1,2")
    assert places(pods) == [(rank, 6) for rank in range(6)]
    assert "give -n 1" in pods[0].err


def test_fresh_acts_once_though_the_pods_are_restarted(box):
    words = ["--fresh", "--rdzv-id=job", "--", TOY]
    pods = start(box, pytorch_job_of_2_ranks, *words, "steps=1000000")
    pods[0].until_printed("^step")
    pods[1].send(signal.SIGTERM)
    for pod in pods:
        pod.ends(75)
    saved = box.saved_step()
    master, worker = start(box, pytorch_job_of_2_ranks, *words, "steps=1")
    worker.ends()
    assert f"begins at {saved} " in master.ends().out
    assert saved > 0


@pytest.mark.parametrize("more", [{"KUBERNETES_SERVICE_HOST": ""}, {"LOCAL_RANK": "1"}])
def test_the_same_variables_place_nothing_outside_a_pod_or_inside_a_rank(box, more):
    env = {name: str(value) for name, value in old_pytorch_job(1, 1).items()} | {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    assert box.supervise("-n", 1, "--", "printenv", "WORLD_SIZE", env=env | more).ends().out == "1\n"
