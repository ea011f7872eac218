"""Several nodes act as one pool."""

import json
import os
import re
import signal

import pytest
from harness import SUPERVISE, TOY, python, weights
from nodes import all_end

SHOW_PLACE = """
import json, os
names = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE MASTER_ADDR MASTER_PORT".split()
print(json.dumps({name: os.environ[name] for name in names}))
"""


def test_ranks_are_numbered_across_nodes_of_any_size(cluster):
    jobs = [
        cluster.start(node, "-n", ranks, "--", *python(SHOW_PLACE), nodes=3) for node, ranks in enumerate((2, 1, 3))
    ]
    places = [json.loads(line) for job in all_end(jobs) for line in sorted(job.out.splitlines())]
    assert [
        (int(p["RANK"]), int(p["GROUP_RANK"]), int(p["LOCAL_RANK"]), int(p["LOCAL_WORLD_SIZE"])) for p in places
    ] == [
        *[(0, 0, 0, 2), (1, 0, 1, 2)],
        (2, 1, 0, 1),
        *[(3, 2, 0, 3), (4, 2, 1, 3), (5, 2, 2, 3)],
    ]
    [shared] = {(p["WORLD_SIZE"], p["GROUP_WORLD_SIZE"], p["MASTER_ADDR"], p["MASTER_PORT"]) for p in places}
    assert shared[:3] == ("6", "3", cluster.network.master)


def test_nodes_without_a_number_are_given_one(cluster):
    jobs = cluster.finish("-n", 1, "--", *python(SHOW_PLACE), nodes=3, numbered=False)
    assert [json.loads(job.out)["RANK"] for job in jobs] == ["0", "1", "2"]


@pytest.mark.parametrize("memory", [[], ["--memory-limit", "100M"]], ids=["slots", "no slots"])
def test_a_death_on_another_node_gives_one_diagnosis_and_one_restore_point(cluster, box, memory):
    size = f"weights={(16 << 20) // 2 if memory else 4096}"
    faults = ["eval_every=20", "at=eval:40:3:kill"]
    jobs = cluster.finish("-n", 2, *memory, "--checkpoint-every", "1h", "--", TOY, size, "steps=60", *faults)
    assert box.status()["failures"] == [{**box.status()["failures"][0], "cause": "killed", "rank": 3}]
    assert "rank 3 is on node 1 (host1)" in jobs[0].err
    assert [attempt["attempt"] for attempt in box.events("attempt")] == [1, 2]
    [restored] = box.events("restored")
    assert restored["step"] in (20, 40)
    for job in jobs:
        assert re.findall(r"begins at (\d+)", job.out) == ["0", "0", *[str(restored["step"])] * 2]
    assert weights(jobs[0].out) == box.undisturbed(size, "steps=60")
    assert len([name for name in box.checkpoints()[-1]["files"] if name.endswith(".h5")]) >= 4
    box.tool("verify", "run")


def test_a_snapshot_that_was_only_in_memory_is_not_lost(cluster, box):
    trainer = [TOY, "steps=60", "eval_every=20", "at=step:45:1:kill"]
    jobs = cluster.finish("-n", 1, "--checkpoint-every", "1h", "--", *trainer)
    [restored] = box.events("restored")
    assert (restored["step"], restored["from_memory"]) == (40, True)
    assert weights(jobs[0].out) == box.undisturbed("steps=60")


def test_a_restart_does_not_wait_for_the_commit(cluster, box):
    trainer = [TOY, "steps=60", "frozen=3000000", "eval_every=20", "at=step:45:1:kill"]
    jobs = cluster.start_all(
        "-n", 2, "--keep-lowest", "error", "--checkpoint-every", "1h", "--", *trainer, "at=step:30:1:wait"
    )
    jobs[0].until(lambda: box.saved_step() == 20)
    writer = jobs[1].writer()
    os.kill(writer, signal.SIGSTOP)
    box.go()
    [restored] = jobs[0].until(lambda: box.events("restored"))
    assert restored["from_memory"] and restored["step"] > box.saved_step()
    os.kill(writer, signal.SIGCONT)
    assert weights(all_end(jobs)[0].out) == box.undisturbed("steps=60")
    box.tool("verify", "run")


def test_ranks_that_cannot_reach_another_node_load_the_same_step_from_disk(cluster, box):
    trainer = ["-n", 1, "--checkpoint-every", "1h", "--", TOY, "steps=60", "eval_every=20", "at=step:45:1:kill"]
    # Node 0 has no route to this address.
    jobs = all_end([cluster.start(0, *trainer), cluster.start(1, "--local-addr", "10.78.0.2", *trainer)])
    [restored] = box.events("restored")
    assert (restored["step"], restored["from_memory"]) == (40, False)
    assert re.search(r"cannot reach port \d+ of 10.78.0.2", jobs[0].err)
    assert weights(jobs[0].out) == box.undisturbed("steps=60")


def test_a_snapshot_with_a_nan_on_one_node_is_never_resumed_from(cluster, box):
    trainer = [TOY, "steps=60", "eval_every=20", "at=step:39:0:nan", "at=step:39:1:nan", "at=step:45:1:kill"]
    jobs = cluster.finish("-n", 1, "--checkpoint-every", "1h", "--", *trainer)
    assert box.events("restored")[0]["step"] == 20
    assert weights(jobs[0].out) == box.undisturbed("steps=60")


def test_a_bug_on_one_node_ends_all_with_its_code(cluster, box):
    jobs = cluster.finish("-n", 2, "--", TOY, "at=step:0:2:throw", code=1)
    assert "rank 2 failed" in jobs[0].err and "the label is out of range" in jobs[0].err
    assert "from node 0: giving up" in jobs[1].err
    assert box.status()["state"] == "failed"


def test_a_hang_on_another_node_is_found(cluster, box):
    jobs = cluster.finish("-n", 1, "--hang-timeout", "3s", "--", TOY, "at=step:30:1:hang")
    assert box.causes() == ["hang"]
    assert weights(jobs[0].out) == box.undisturbed()


def test_memory_is_limited_on_each_node(cluster, box):
    trainer = [TOY, "at=step:30:1:hog", "hog_mib=300", "at=step:31:1:hang"]
    cluster.finish("-n", 1, "--memory-limit", "200M", "--", *trainer)
    [failure] = box.status()["failures"]
    assert (failure["cause"], failure["rank"]) == ("host-memory", 1)


@pytest.mark.parametrize(("told", "number", "code"), [([1], signal.SIGTERM, 75), ([0, 1], signal.SIGINT, 130)])
def test_a_signal_to_any_node_saves_and_stops_all(cluster, box, told, number, code):
    jobs = cluster.start_all("-n", 2, "--checkpoint-every", "1h", "--", TOY, "steps=10000000")
    jobs[0].until_printed("^step 20")
    for node in told:
        jobs[node].send(number)
    all_end(jobs, code)
    assert {step for job in jobs for step in re.findall(r"leaves at (\d+)", job.out)} == {str(box.saved_step())}


def test_signals_that_reach_a_node_together_are_not_a_second_ctrl_c(cluster, box):
    jobs = cluster.start_all("-n", 1, "--", TOY, "steps=10000000", "at=step:5:0:wait")
    jobs[0].until_printed("fault wait")
    jobs[0].send(signal.SIGINT)
    jobs[0].until_printed("saving and stopping")
    # Two of a kind would merge while they are pending.
    for number in (signal.SIGSTOP, signal.SIGHUP, signal.SIGINT, signal.SIGCONT):
        jobs[1].send(number)
    box.watched_for(jobs[0], 1)
    box.go()
    all_end(jobs, 130)
    assert box.saved_step() > 5


def test_a_second_ctrl_c_on_any_node_ends_all_at_once(cluster, box):
    jobs = cluster.start_all("-n", 1, "--stop-timeout", "1h", "--", TOY, "at=step:5:0:hang")
    jobs[0].until_printed("fault hang")
    jobs[1].send(signal.SIGINT)
    jobs[0].until_printed("saving and stopping")
    box.watched_for(jobs[0], 1)
    jobs[1].send(signal.SIGINT)
    all_end(jobs, 130)


def test_a_run_resumes_on_another_number_of_nodes(cluster, box):
    for nodes, steps in ((2, 30), (3, 60), (1, 90)):
        jobs = cluster.finish("-n", 2, "--", TOY, f"steps={steps}", nodes=nodes)
    assert [restored["step"] for restored in box.events("restored")] == [30, 60]
    assert "began on 2 nodes and is now on 1" in jobs[0].err
    assert weights(jobs[0].out) == box.undisturbed("steps=90")


@pytest.mark.parametrize(("nodes", "settings"), [(1, "12 4"), (3, "4 4")])
def test_a_wrapped_trainer_keeps_its_global_batch_on_other_nodes(cluster, nodes, settings):
    script = "import os, signal, sys; print(sys.argv[2], sys.argv[4]); os.path.exists('go') or signal.pause()"
    command = ["-n", 1, "--", *python(script), "--batch-size", 12, "--gradient-accumulation-steps", 2]
    jobs = cluster.start_all(*command)
    jobs[1].until_printed("^12 2$")
    jobs[1].send(signal.SIGTERM)
    all_end(jobs, 75)
    cluster.box.go()
    assert {job.out for job in cluster.finish(*command, nodes=nodes)} == {f"{settings}\n"}


def test_each_node_keeps_its_own_words_in_an_adapted_command(cluster):
    script = (
        "import sys; print(*sys.argv[1:]); sys.argv[-1] == '8' and sys.exit('CUDA out of memory. Tried to allocate')"
    )
    jobs = [cluster.start(node, "--", *python(script), "--machine_rank", node, "--batch-size", 8) for node in (0, 1)]
    assert [job.out.splitlines()[-1] for job in all_end(jobs)] == [f"--machine_rank {n} --batch-size 4" for n in (0, 1)]


def test_each_node_sets_a_knob_in_its_own_copy_of_a_config_file(cluster, box):
    script = (
        "import json, sys; config = json.load(open(sys.argv[2])); print(config['shard'], config['batch_size']);"
        "config['batch_size'] == 8 and sys.exit('CUDA out of memory. Tried to allocate')"
    )
    command = ["--knob", "batch=train.json:batch_size", "--", *python(script), "--config", "train.json"]
    jobs = []
    for node in (0, 1):
        folder = box.path / f"node{node}"
        folder.mkdir()
        (folder / "train.json").write_text(json.dumps({"shard": node, "batch_size": 8}))
        (folder / "run").symlink_to(box.run_dir)
        box.run_dir.mkdir(exist_ok=True)
        jobs.append(cluster.start(node, *command, cwd=folder))
    assert [job.out.splitlines()[-1] for job in all_end(jobs)] == ["0 4", "1 4"]


def test_an_edited_config_is_found_where_each_node_mounts_the_run_directory(cluster, box):
    (box.path / "train.json").write_text('{"batch_size": 8}')
    for folder in ("run", "mounted"):
        (box.path / folder).mkdir()
    script = (
        "import json, sys; size = json.load(open(sys.argv[2]))['batch_size']; print(size);"
        "size == 8 and sys.exit('CUDA out of memory. Tried to allocate')"
    )
    command = ["--knob", "batch=train.json:batch_size", "--", *python(script), "--config", "train.json"]
    place = ["--nnodes", 2, "--node-rank", 1, "--master-addr", cluster.network.master]
    mount = ["unshare", "--mount", "sh", "-ec", 'mount --bind run mounted; mount -t tmpfs none run; exec "$@"', "sh"]
    jobs = [cluster.start(0, *command), cluster.run_on(1, *mount, SUPERVISE, "--run-dir", "mounted", *place, *command)]
    assert [job.out.split()[-1] for job in all_end(jobs)] == ["4", "4"]


def test_events_are_told_once_and_the_report_has_every_nodes_ranks(cluster, box):
    trainer = [TOY, "steps=200", "at=step:100:1:kill"]
    jobs = cluster.finish("-n", 1, "--on-event", "cat >> heard", "--checkpoint-every", 10, "--", *trainer)
    heard = [json.loads(line)["event"] for line in (box.path / "heard").read_text().splitlines()]
    assert heard == ["failure", "restart", "finish"]
    assert "survived 1 failure" in jobs[0].err
    box.tool("report", "run", "run.html")
    page = (box.path / "run.html").read_text()
    assert "rank 1</span>" in page
    assert "fault kill at step 100" in page


def test_the_node_of_a_failed_launcher_is_named(cluster, box):
    script = (
        'test "$(hostname)" = host0 && exec sleep 1000; echo "CUDA error: uncorrectable ECC error encountered"; exit 1'
    )
    jobs = cluster.finish("--", "sh", "-c", script, code=75)
    assert box.causes() == ["hardware"] * 2
    assert "on node 1 (host1)" in jobs[0].err
