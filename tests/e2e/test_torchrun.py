"""torchrun's command lines, with only the first word replaced."""

import json
import os
import re
import socket
import sys
from pathlib import Path

import pytest
from harness import BUILD, SUPERVISE, TOY, free_ports
from pages import page

SCRIPT = """\
import json, os, sys
os.write(1, json.dumps({"argv": sys.argv[1:], **os.environ}).encode() + b"\\n")
"""


@pytest.fixture(autouse=True)
def script(box):
    (box.path / "train.py").write_text(SCRIPT)


def ranks(job):
    return sorted((json.loads(line) for line in job.ends().out.splitlines()), key=lambda rank: rank.get("RANK"))


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("train.py", 1),
        ("--standalone --nnodes=1 --nproc-per-node=2 train.py", 2),
        ("--nproc_per_node 2 --nnodes 1:1 --node_rank 0 --master_addr 127.0.0.1 --master_port 29500 train.py", 2),
        ("--rdzv-backend=c10d --rdzv-endpoint=localhost:0 --rdzv_id 7 --nproc 2 --nnode=1 ./train.py", 2),
        ("--rdzv_endpoint= --max_restarts=0 --monitor-interval 5 --start-method=spawn --tee 0 train.py", 1),
        ("--rdzv-conf=read_timeout=900,store_type=tcp,keep_alive_interval=5,is_host=1 train.py", 1),
        ("--nproc-per-node 2 -m train", 2),
        ("--nproc-per-node 2 -- train.py", 2),
        (f"--no_python {sys.executable} train.py", 1),
    ],
)
def test_a_usual_command_line_works(box, line, count):
    arguments = ["--nnodes", "9", "-m", "--master_port=1", "--", "x"]
    found = ranks(box.start(SUPERVISE, *line.split(), *arguments))
    assert [(rank["RANK"], rank["WORLD_SIZE"]) for rank in found] == [(str(i), str(count)) for i in range(count)]
    assert found[0]["argv"] == arguments


@pytest.mark.parametrize(
    ("line", "env"),
    [
        ("--nnodes 2 --node_rank {node} --master_addr 127.0.0.1 --master_port {port} --nproc_per_node 2", ""),
        ("--nnodes=2:2 --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=localhost:{port} --node-rank=0", ""),
        ("", "PET_NNODES=2 PET_NPROC_PER_NODE=2 PET_NODE_RANK={node} PET_MASTER_ADDR=127.0.0.1 PET_MASTER_PORT={port}"),
    ],
    ids=["static", "c10d", "variables"],
)
def test_a_usual_command_line_for_two_nodes_works(box, line, env):
    [port] = free_ports(1)
    nodes = []
    for node in range(2):
        variables = dict(word.split("=") for word in env.format(node=node, port=port).split())
        nodes.append(box.start(SUPERVISE, *line.format(node=node, port=port).split(), "train.py", env=variables))
    found = sorted((rank["GROUP_RANK"], rank["RANK"], rank["WORLD_SIZE"]) for job in nodes for rank in ranks(job))
    assert found == [(str(rank // 2), str(rank), "4") for rank in range(4)]


def test_the_node_that_is_named_the_host_insists_on_being_node_0(box):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{taken.getsockname()[1]}"]
        assert "already in use" in box.tool(*flags, "--rdzv-conf=is_host=true", "train.py", code=125).err


def test_ranks_may_follow_the_hardware(box):
    one_cpu = {"preexec_fn": lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])}
    gpus = {"LD_LIBRARY_PATH": str(BUILD / "tests/lib")}
    none = {"CUDA_VISIBLE_DEVICES": ""}
    for word, env, count in [("gpu", gpus, 3), ("auto", gpus, 3), ("cpu", gpus, 1), ("auto", none, 1)]:
        assert box.tool("--nproc-per-node", word, "echo", "x", env=env, **one_cpu).out == "x\n" * count
    assert "no NVIDIA GPU" in box.tool("--nproc-per-node=gpu", "train.py", env=none, code=125).err


def test_variables_stand_between_flags_and_the_config_file(box):
    (box.path / "c.toml").write_text("ranks = 4\n")
    env = {"PET_NPROC_PER_NODE": "2", "PET_MAX_RESTARTS": "5", "PET_MODULE": "1", "PET_RUN_PATH": "0"}
    found = ranks(box.start(SUPERVISE, "--config", "c.toml", "train", env=env))
    assert [rank["TORCHELASTIC_MAX_RESTARTS"] for rank in found] == ["5", "5"]
    for flag in ("-n", "--nproc_per_node"):
        assert len(ranks(box.start(SUPERVISE, flag, 3, "train", env=env))) == 3
    assert "PET_NNODES" in box.tool("train.py", env={"PET_NNODES": "many"}, code=125).err
    assert "PET_NUMA_BINDING" in box.tool("train.py", env={"PET_NUMA_BINDING": "node"}, code=125).err


def test_variables_are_left_to_a_wrapped_torchrun(box):
    (box.path / "torchrun").write_text(f"#!{sys.executable}\n{SCRIPT}")
    (box.path / "torchrun").chmod(0o755)
    [child] = ranks(box.start(SUPERVISE, "--", "./torchrun", env={"PET_NPROC_PER_NODE": "2"}))
    assert "RANK" not in child
    assert child["PET_NPROC_PER_NODE"] == "2"


@pytest.mark.parametrize(
    ("command", "count"),
    [
        (["bash", "run.sh"], 1),
        (["./run.sh"], 1),
        (["./accelerate", "launch", "train.py"], 1),
        ([sys.executable, "-m", "accelerate.commands.launch", "train.py"], 1),
        (["sh", "-c", f"./accelerate launch --no_python {sys.executable} train.py"], 1),
        ([sys.executable, "-u", "train.py", "--strategy", "deepspeed"], 2),
        (["env", "A=1", sys.executable, "-m", "train", "--strategy", "deepspeed"], 2),
        ([TOY, "steps=5"], 2),
    ],
)
def test_kubeflows_ranks_do_not_multiply_a_launcher_or_a_script(box, command, count):
    for name in ("run.sh", "accelerate"):
        (box.path / name).write_text(f"#!/bin/sh\nexec {sys.executable} train.py\n")
        (box.path / name).chmod(0o755)
    (box.path / "modules/accelerate/commands").mkdir(parents=True)
    (box.path / "modules/accelerate/__init__.py").touch()
    (box.path / "modules/accelerate/commands/launch.py").write_text(SCRIPT)
    env = {"PET_NPROC_PER_NODE": "2", "PET_NNODES": "1", "PYTHONPATH": "modules"}
    job = box.supervise("--", *command, env=env).ends()
    assert box.events("attempt")[0]["ranks"] == (2 if count == 2 else None)
    assert ("PET_NPROC_PER_NODE=2 is left to it" in job.err) == (count == 1)


def test_python_exec_chooses_the_interpreter(box):
    assert box.tool("train.py", "a", env={"PYTHON_EXEC": "echo"}).out == "train.py a\n"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--nnodes=4:1", "'4:1' is not a number of nodes"),
        ("--nnodes=0", "'0' is not a number of nodes"),
        ("--nnodes=2 --standalone", "--standalone"),
        ("--nnodes=2 --node-rank=2", "this is node 2"),
        ("--nnodes=2 --rdzv-endpoint=127.0.0.1:0", "port 0"),
        ("--nproc-per-node=xpu", "'xpu'"),
        ("--rdzv_backend=etcd", "'etcd' is not supported"),
        ("--rdzv-endpoint=127.0.0.1:http", "--rdzv-endpoint"),
        ("--rdzv-endpoint=:29400", "host is empty"),
        ("--rdzv-conf=timeout=5,protocol=https", "'protocol=https' is not supported"),
        ("--rdzv-conf=is_host=perhaps", "is_host is 'perhaps'"),
        ("--master-addr=127.0.0.1:29500", "no port"),
        ("--master-port=70000", "65535"),
        ("--join-timeout=0", "--join-timeout"),
        ("--log_dir=train.py", "cannot write to --log-dir train.py"),
        ("-t 4", "--tee: '4'"),
        ("-r 0:1,1", "--redirects: '0:1,1'"),
        ("--local-ranks-filter=0,first", "--local-ranks-filter: '0,first'"),
        ("--logs-specs=mine", "--logs-specs is not supported"),
        ("--run-path", "--run-path is not supported"),
        ("-m --no-python", "--no-python"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(box, line, said):
    problem, hint = box.tool(*line.split(), "train.py", code=125).err.splitlines()
    assert said in problem
    assert hint.startswith("  hint: ")
    assert not (box.path / ".supervise").exists()


def test_every_flag_of_the_installed_torchrun_is_known_and_documented(box):
    source = (Path(pytest.importorskip("torch").__file__).parent / "distributed/run.py").read_text()
    flags = re.findall(r'^ +"(--?[a-z_-]+)",$', source, re.MULTILINE)
    assert len(flags) > 40
    documented = page("clusters.md")
    for flag in flags:
        assert "unknown option" not in box.tool("--dry-run", flag, "1", "train.py", code=None).err
        assert re.search(f"`{flag.replace('_', '-')}[` ]", documented), flag
