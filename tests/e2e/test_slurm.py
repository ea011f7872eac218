"""Slurm's environment and signals, with a stand-in for scontrol. tests/slurm/ has the real one."""

import contextlib
import os
import pty
import re
import shlex
import signal
import time

import pytest
from harness import SUPERVISE, TOY, free_ports, wait_for, weights
from pages import ROOT

SCONTROL = """\
#!/bin/sh
echo "$*" >> calls
[ -e "fails-$1" ] && { cat "fails-$1"; exit 1; }
[ "$1" != show ] || cat "$2"
[ ! -e later ] || mv later job
"""
ENDLESS = [TOY, "steps=1000000"]


class Slurm:
    def __init__(self, box):
        self.box = box
        (box.path / "scontrol").write_text(SCONTROL)
        (box.path / "scontrol").chmod(0o755)
        box.env |= {"PATH": f"{box.path}:{box.env['PATH']}", "SLURM_JOB_ID": "41"}
        self.show()

    def show(self, **changes):
        job = {"JobId": 41, "JobState": "RUNNING", "Reason": "None", "Requeue": 1, "Restarts": 0, "BatchFlag": 1}
        job |= {"RunTime": "00:00:00", "TimeLimit": "1-00:00:00"} | changes
        (self.box.path / "next").write_text("\n   ".join(f"{key}={value}" for key, value in job.items()))
        (self.box.path / "next").rename(self.box.path / "job")

    def calls(self, verb):
        file = self.box.path / "calls"
        return [line for line in (file.read_text().splitlines() if file.exists() else []) if line.startswith(verb)]

    def restart(self, count):
        self.box.env["SLURM_RESTART_COUNT"] = str(count)
        self.show(Restarts=count)

    def stopped(self, *arguments, by=signal.SIGUSR1, code=75):
        job = self.box.supervise(*(arguments or ["--", *ENDLESS]))
        job.until_printed("^step")
        job.send(by)
        return job.ends(code)


@pytest.fixture
def slurm(box):
    return Slurm(box)


@pytest.mark.parametrize("by", [signal.SIGUSR1, signal.SIGTERM])
def test_a_signal_saves_and_then_requeues_once(box, slurm, by):
    slurm.stopped(by=by)
    assert slurm.calls("requeue") == ["requeue Incomplete 41"]
    assert box.saved_step() >= 10


@pytest.mark.parametrize("by", [signal.SIGUSR1, signal.SIGTERM])
@pytest.mark.parametrize("trainer", [ENDLESS, ["sh", "-c", "echo step; exec sleep 1000"]], ids=["linked", "wrapped"])
def test_a_signal_may_reach_every_process_and_the_supervisor_last(box, slurm, trainer, by):
    job = box.supervise("-n", 2, "--", *trainer)
    job.until_printed("^step", 2)
    for pid in [job.rank(0), job.rank(1)]:
        # The first one's death may have ended the pool already.
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, by)
    job.send(by)
    job.ends(75)
    assert slurm.calls("requeue") == ["requeue Incomplete 41"]
    assert box.status()["knobs"] == {}


@pytest.mark.parametrize(
    ("shown", "calls", "said"),
    [
        ({"JobState": "COMPLETING"}, [], "was cancelled"),
        ({"JobState": "CANCELLED"}, [], "was cancelled"),
        ({"JobState": "COMPLETING", "Restarts": 1}, [], "stopped"),
        ({"Restarts": 1}, [], "stopped"),
        ({"Requeue": 0}, [], "sbatch --requeue"),
        ({"BatchFlag": 0}, [], "interactive"),
        ({"JobState": "COMPLETING", "Reason": "TimeLimit"}, ["requeue 41"], "requeueing"),
    ],
)
def test_the_jobs_state_decides_whether_it_is_requeued(slurm, shown, calls, said):
    slurm.show(**shown)
    assert said in slurm.stopped(by=signal.SIGTERM).err
    assert slurm.calls("requeue") == calls


@pytest.mark.parametrize("flags", [[], ["--no-requeue"]])
def test_after_scancel_the_advice_resumes_the_run_in_a_new_job(box, slurm, flags):
    slurm.show(JobState="COMPLETING")
    job = box.start(SUPERVISE, *flags, "--", *ENDLESS)
    job.until_printed("^step")
    job.send(signal.SIGTERM)
    (advice,) = re.findall(r".*same command.*", job.ends(75).err)
    box.env["SLURM_JOB_ID"] = "42"
    again = box.tool(*shlex.split(advice.partition("in a new job, give it")[2]), "--", TOY, "steps=1")
    assert re.search(r"begins at [1-9]", again.out), again


@pytest.mark.parametrize(("restarts", "flags"), [(0, []), (1, []), (1, ["--no-requeue"])])
def test_a_requeued_job_invites_no_second_submission(slurm, restarts, flags):
    slurm.show(Restarts=restarts)
    assert "same command" not in slurm.stopped(*flags, "--", *ENDLESS).err


def test_only_a_stopped_run_is_requeued(box, slurm):
    box.supervise("--", "true").ends()
    box.supervise("--", "sh", "-c", "exit 75").ends(1)
    slurm.stopped(by=signal.SIGINT, code=130)
    slurm.stopped("--no-requeue", "--", *ENDLESS)
    assert slurm.calls("requeue") == []


def test_a_task_of_an_array_requeues_only_itself(box, slurm):
    box.env |= {"SLURM_ARRAY_JOB_ID": "41", "SLURM_ARRAY_TASK_ID": "3"}
    slurm.show(ArrayJobId=41)
    slurm.stopped()
    # These variables are left over from the task that submitted this job.
    box.env["SLURM_JOB_ID"] = "50"
    slurm.stopped()
    assert slurm.calls("requeue") == ["requeue Incomplete 41_3", "requeue Incomplete 50"]


def test_a_refusal_is_shown_and_loses_nothing(box, slurm):
    (box.path / "fails-requeue").write_text("Access/permission denied for job 41\n")
    assert "not requeued: Access/permission denied" in slurm.stopped().err
    assert box.status()["state"] == "stopped"


def test_a_job_that_gets_nowhere_is_not_requeued_for_ever(box, slurm):
    def start(count, *trainer):
        slurm.restart(count)
        return slurm.stopped("--max-restarts", 3, "--", *trainer).err

    stuck = ["sh", "-c", "echo step; exec sleep 1000"]
    assert all("requeueing" in start(count, *stuck) for count in range(3))
    assert "3 times with no new checkpoint" in start(3, *stuck)
    assert all("requeueing" in start(count, *ENDLESS) for count in range(4, 9))
    assert len(slurm.calls("requeue")) == 8


def test_after_a_requeue_the_run_goes_on_adapted_and_fresh_does_not_strike_again(box, slurm):
    box.supervise("--", TOY, "steps=5", "micro=6").ends()
    command = ["--fresh", "--", TOY, "steps=60", "at=step:5:0:kill:2", "at=step:30:0:wait:3"]
    # It was requeued before it first got this far.
    slurm.restart(1)
    job = box.supervise(*command)
    job.until_printed("fault wait")
    job.send(signal.SIGUSR1)
    job.until_printed("saving and stopping")
    box.watched_for(job, 0.2)  # By then the ranks have been told where to stop.
    box.go()
    job.ends(75)
    slurm.restart(2)
    again = box.supervise(*command).ends()
    assert re.search(r"begins at [1-9]\d* with micro-batch 4", again.out), again
    assert weights(again.out) == box.undisturbed("steps=60")
    assert [path.name for path in (box.run_dir / "previous").iterdir()] == ["1"]


def test_a_requeued_script_does_not_repeat_a_run_that_has_finished(box, slurm):
    (named,) = re.findall("the run directory is .*", box.tool("--", TOY, "steps=20").err)
    slurm.restart(1)
    again = box.tool("--", TOY, "steps=20")
    assert "begins at 20 " in again.out
    assert named in again.err


def test_the_time_limit_is_seen_coming(box, slurm):
    slurm.show(RunTime="23:59:59")
    assert "time limit is near" in box.supervise("--", *ENDLESS).ends(75).err
    assert slurm.calls("requeue") == ["requeue Incomplete 41"]


def test_a_preemption_is_seen_by_a_supervisor_that_slurm_does_not_signal(box, slurm):
    slurm.show(PreemptTime="2030-01-01T12:00:00")
    (box.path / "job").rename(box.path / "later")
    slurm.show(PreemptTime="None")
    job = box.supervise("--", *ENDLESS).ends(75)
    assert f"leaves at {box.saved_step()}" in job.out
    assert slurm.calls("requeue") == ["requeue Incomplete 41"]


@pytest.mark.parametrize("verb", ["", "exec"])
def test_a_plain_line_of_a_batch_script_is_warned_that_slurm_may_not_signal_it(box, slurm, verb):
    job = box.start("bash", "-c", f'export SLURM_TASK_PID=$$; {verb} "$0" -- true; exit', SUPERVISE).ends()
    assert ("`exec supervise`" in job.err) == (not verb)


def test_a_raised_time_limit_is_noticed(box, slurm):
    slurm.show(TimeLimit="UNLIMITED")
    (box.path / "job").rename(box.path / "later")
    slurm.show(RunTime="23:59:53")
    job = box.supervise("--", TOY, "at=step:5:0:wait")
    job.until(lambda: len(slurm.calls("show")) == 2)
    box.watched_for(job, 0.5)
    box.go()
    job.ends()


def test_without_scontrol_the_time_limit_comes_from_the_environment(box):
    env = {"PATH": str(box.path), "SLURM_JOB_ID": "41", "SLURM_JOB_END_TIME": str(int(time.time()) + 3)}
    job = box.supervise("--", *ENDLESS, env=env).ends(75)
    assert "time limit is near" in job.err
    assert "not requeued: cannot run scontrol" in job.err


class BatchScript:
    """The shipped job script, whose supervise is in a container that has no scontrol."""

    def __init__(self, box, container="env PATH=inside"):
        self.box = box
        (box.path / "srun").write_text('#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done; exec "$@"\n')
        (box.path / "srun").chmod(0o755)
        (box.path / "inside").mkdir()
        (box.path / "inside/supervise").symlink_to(SUPERVISE)
        box.env["SUPERVISE_CONTAINER"] = container

    def start(self, *arguments):
        return self.box.start("bash", ROOT / "examples/cluster/train.sbatch", "--run-dir=run", *arguments)

    def stopped(self, *flags):
        """Its trainer has the supervisor stop the run, and never saves."""
        return self.start(*flags, "--", "/bin/sh", "-c", "kill -USR1 $PPID; exec /bin/sleep 1000").ends(75)


@pytest.mark.parametrize(
    ("shown", "flags", "calls"),
    [
        ({}, [], ["requeue Incomplete 41"]),
        ({"JobState": "COMPLETING", "Reason": "TimeLimit"}, [], ["requeue 41"]),
        ({"JobState": "COMPLETING"}, [], []),
        ({"Restarts": 1}, [], []),
        ({}, ["--no-requeue"], []),
    ],
    ids=["running", "timed-out", "cancelled", "requeued", "forbidden"],
)
def test_the_batch_script_requeues_for_a_supervisor_that_has_no_scontrol(box, slurm, shown, flags, calls):
    slurm.show(**shown)
    BatchScript(box).stopped(*flags)
    assert slurm.calls("requeue") == calls
    assert not list(box.path.glob(".supervise-requeue*"))


def test_the_batch_script_does_not_repeat_the_supervisors_requeue(box, slurm):
    BatchScript(box, container=f"env PATH=inside:{box.path}:/bin").stopped()
    assert slurm.calls("requeue") == ["requeue Incomplete 41"]


def test_the_batch_script_leaves_a_job_that_has_ended_or_gets_nowhere(box, slurm):
    script = BatchScript(box)
    script.start("--", "/bin/true").ends()
    script.start("--", "/bin/sh", "-c", "exit 75").ends(1)
    for count in range(4):
        slurm.restart(count)
        last = script.stopped("--max-restarts=3")
    assert "3 times with no new checkpoint" in last.err
    assert len(slurm.calls("requeue")) == 3


def test_the_batch_script_goes_by_the_exit_code_where_the_container_hides_its_note(box, slurm):
    script = BatchScript(box, container="env -u SUPERVISE_REQUEUE_NOTE PATH=inside")
    for count in (0, 20):
        slurm.restart(count)
        script.stopped("--max-restarts=100")
        assert len(slurm.calls("requeue")) == 1


def test_the_batch_script_passes_the_time_limit_into_the_container(box, slurm):
    slurm.show(EndTime=int(time.time()) + 4)
    assert "time limit is near" in BatchScript(box).start("--", *ENDLESS).ends(75).err


def step(node, nodes=2, **more):
    names = {"STEP_ID": 0, "STEP_NUM_NODES": nodes, "STEP_NUM_TASKS": nodes, "NODEID": node, "JOB_NUM_NODES": nodes}
    names |= {"STEP_NODELIST": f"127.0.0.[1-{nodes}]"} | more
    return {f"SLURM_{name}": str(value) for name, value in names.items()}


def srun(box, slurm, *arguments):
    """Two nodes, in a job whose id gives them a port that no other test has."""
    box.env["SLURM_JOB_ID"] = str(os.getpid())
    slurm.show(JobId=os.getpid())
    return [box.start(SUPERVISE, *arguments, env=step(node)) for node in range(2)]


def test_srun_places_the_nodes_and_they_share_the_default_run_directory(box, slurm):
    nodes = srun(box, slurm, "-n", 2, "--", "sh", "-c", "echo $GROUP_RANK $RANK/$WORLD_SIZE $MASTER_ADDR")
    for node, job in enumerate(nodes):
        assert sorted(job.ends().out.splitlines()) == [f"{node} {2 * node + i}/4 127.0.0.1" for i in range(2)]
    assert len(list(box.path.glob(".supervise/*/events.jsonl"))) == 1


@pytest.mark.parametrize(("node", "by"), [(1, signal.SIGUSR1), (0, signal.SIGKILL), (1, signal.SIGKILL)])
def test_of_several_nodes_one_requeues_whichever_is_lost(box, slurm, node, by):
    nodes = srun(box, slurm, "-n", 1, "--", *ENDLESS)
    nodes[0].until_printed("^step")
    nodes[node].send(by)
    assert "same command" not in nodes[1 - node].ends(75).err
    nodes[node].ends(None)
    assert slurm.calls("requeue") == [f"requeue Incomplete {os.getpid()}"]
    wait_for(lambda: not box.processes())


def srun_tasks(box, slurm, *arguments, **more):
    """Five tasks, which are dealt in turn to three nodes."""
    box.env["SLURM_JOB_ID"] = str(os.getpid())
    slurm.show(JobId=os.getpid())
    layout = {"STEP_NUM_TASKS": 5, "STEP_TASKS_PER_NODE": "2(x2),1"}
    tasks = [step(task % 3, 3, PROCID=task, LOCALID=task // 3, **layout) | more for task in range(5)]
    return [box.supervise(*arguments, env=env) for env in tasks]


def test_each_task_is_a_rank_whose_variables_follow_the_machines(box, slurm):
    says = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE"
    says += " $SLURM_PROCID $OMP_NUM_THREADS"
    tasks = srun_tasks(box, slurm, "--", "sh", "-c", says, OMP_NUM_THREADS="")
    assert [task.ends().out for task in tasks] == [
        "0/5 0/2 0/3 0\n",
        "1/5 0/2 1/3 1\n",
        "2/5 0/1 2/3 2\n",
        "3/5 1/2 0/3 3\n",
        "4/5 1/2 1/3 4\n",
    ]


@pytest.mark.parametrize(
    ("env", "local_rank"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, 1),
        ({"CUDA_VISIBLE_DEVICES": "1"}, 0),
        ({"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "a100:2"}, 0),
        ({"CUDA_VISIBLE_DEVICES": "1", "LOCAL_RANK": "1"}, 1),
    ],
)
def test_local_rank_names_a_gpu_that_the_task_sees(box, slurm, env, local_rank):
    tasks = srun_tasks(box, slurm, "--local-ranks-filter=1", "--", "printenv", "LOCAL_RANK", **env)
    assert [task.ends().out for task in tasks] == [""] * 3 + [f"{local_rank}\n"] * 2


def test_a_launcher_in_each_task_is_left_to_number_its_own_ranks(box, slurm):
    (box.path / "accelerate").write_text("#!/bin/sh\necho ${RANK-none}\n")
    (box.path / "accelerate").chmod(0o755)
    assert [task.ends().out for task in srun_tasks(box, slurm, "--", "accelerate", "launch")] == ["none\n"] * 5


def test_the_tasks_restart_together_and_one_of_them_requeues(box, slurm):
    tasks = srun_tasks(box, slurm, "--no-adapt", "--", *ENDLESS, "at=step:5:3:kill")
    tasks[0].until_printed("begins at", 2)
    tasks[0].until_printed("^step 20$")
    for task in tasks:
        task.send(signal.SIGUSR1)
    for task in tasks:
        task.ends(75)
    assert [(failure["cause"], failure["rank"]) for failure in box.status()["failures"]] == [("killed", 3)]
    assert slurm.calls("requeue") == [f"requeue Incomplete {os.getpid()}"]


def test_a_lost_task_is_called_a_task_and_explain_understands_that(box, slurm):
    tasks = srun_tasks(box, slurm, "--", *ENDLESS)
    tasks[0].until_printed("^step")
    tasks[3].send(signal.SIGKILL)
    for task in tasks:
        task.ends(None)
    assert "task 3 (" in tasks[0].err
    assert "from task 0: " in tasks[1].err
    assert not re.search(r"node \d", tasks[0].err + tasks[1].err)
    for task in tasks[:2]:
        assert "cause: peer-lost" in box.tool("explain", task.files[1]).out
    state = box.tool("status", "run").out.splitlines()[0]
    assert "stopped: task 3 (" in state
    wait_for(lambda: not box.processes())


def test_the_first_node_alone_watches_the_time_limit_of_an_elastic_step(box, slurm):
    nodes = srun(box, slurm, "--run-dir=run", "--nnodes=1:2", "-n", 1, "--", TOY, "steps=10", "at=step:5:0:wait")
    nodes[0].until(lambda: slurm.calls("show"))
    box.watched_for(nodes[0], 1)
    box.go()
    for node in nodes:
        node.ends()
    assert len(slurm.calls("show")) == 1


def test_the_steps_of_two_jobs_join_one_elastic_run(box, slurm):
    flags = ["--nnodes=1:2", f"--rdzv-endpoint=127.0.0.1:{free_ports(1)[0]}", "--rdzv-conf=last_call_timeout=200"]
    jobs = [box.supervise(*flags, "printenv", "RANK", env=step(0, 1, JOB_ID=job)) for job in (41, 42)]
    assert sorted(job.ends().out for job in jobs) == ["0\n", "1\n"]


def test_workers_on_two_nodes_without_n_are_told_to_give_it(box, slurm):
    master, _ = (node.ends(125) for node in srun(box, slurm, "--", *ENDLESS))
    assert "srun supervise -n 1" in master.err


def test_a_shell_of_the_job_is_one_node(box, slurm):
    for env in ({"SLURM_JOB_NUM_NODES": "2", "SLURM_NNODES": "2", "SLURM_NODEID": "0"}, step(0, STEP_ID=-6)):
        job = box.tool("-n", 1, "--", "printenv", "WORLD_SIZE", env=env)
        assert job.out == "1\n"
        assert "srun supervise" in job.err
    assert box.tool("--standalone", "printenv", "WORLD_SIZE", env=step(1, STEP_NUM_TASKS=8)).out == "1\n"


@pytest.mark.parametrize("tasks", [2, 16])
def test_nohup_in_the_shell_of_srun_pty_is_one_node(box, slurm, tasks):
    master, terminal = pty.openpty()
    with open(master), open(terminal):
        script = 'export SLURM_TASK_PID=$$; nohup "$0" -n 1 -- printenv WORLD_SIZE < /dev/null; exit'
        env = step(0, STEP_NUM_TASKS=tasks, PTY_PORT=40000)
        assert box.start("bash", "-c", script, SUPERVISE, env=env, stdin=terminal).ends().out == "1\n"


def test_a_job_that_was_submitted_from_such_a_shell_is_still_a_step(box, slurm):
    script = 'SLURM_TASK_PID=$$ exec "$0" -n 2 -- true'
    job = box.start("bash", "-c", script, SUPERVISE, env=step(0, STEP_NUM_TASKS=16, PTY_PORT=40000))
    assert "--ntasks-per-node=1" in job.ends(125).err


@pytest.mark.parametrize(
    ("flags", "env", "said"),
    [
        ([], step(0, STEP_NUM_TASKS=16), "SLURM_PROCID does not say"),
        (["--nnodes", 3], step(0, STEP_NUM_TASKS=16, PROCID=0), "--nnodes is 3"),
        (["--nnodes", "1:2"], step(0, STEP_NUM_TASKS=16, PROCID=0), "needs one task on each node"),
        ([], step(1, STEP_NUM_TASKS=16, PROCID=0), "task 0 is not on the step's first node"),
        ([], step(1, STEP_NUM_TASKS=16, PROCID=8, STEP_TASKS_PER_NODE="8(x1)"), "does not count the tasks of node 1"),
        (["--nnodes", 4], step(0), "srun started this on 2"),
        ([], step("first"), "SLURM_NODEID is 'first'"),
        ([], step(0, STEP_NODELIST="127.0.0.[1-"), "is not a Slurm list"),
    ],
)
def test_a_step_that_makes_no_sense_is_refused(box, slurm, flags, env, said):
    assert said in box.start(SUPERVISE, *flags, "-n", 1, "--", "true", env=env).ends(125).err
