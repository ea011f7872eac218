"""Starting, ending and restarting the processes of any command."""

import json
import os
import signal

import pytest
from harness import BUILD, SUPERVISE, python, wait_for

PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"
FIRST_TIME = "import os, sys, time; first = not os.path.exists('seen'); open('seen', 'a').close()\n"
# A loader worker, a daemon in a session of its own, and one that has also cleared the supervisor's variables.
FAMILY = """
import os, subprocess, sys, time
subprocess.Popen(['sleep', '1000'])
subprocess.run(['sh', '-c', 'setsid sleep 1000 &'])
subprocess.Popen(['sleep', '1000'], env={'TEST_SANDBOX': os.environ['TEST_SANDBOX'], 'PATH': os.environ['PATH']})
print('ready', os.environ['RANK'], os.getpid())
time.sleep(1000)
"""


def environments(job):
    return [json.loads(line) for line in job.out.splitlines()]


def test_ranks_get_torchruns_environment(box):
    ranks = sorted(
        environments(box.supervise("-n", 3, "--", *python(PRINT_ENVIRONMENT)).ends()), key=lambda e: e["RANK"]
    )
    for number, env in enumerate(ranks):
        assert env["RANK"] == env["LOCAL_RANK"] == env["ROLE_RANK"] == str(number)
        assert env["WORLD_SIZE"] == env["LOCAL_WORLD_SIZE"] == env["ROLE_WORLD_SIZE"] == "3"
        assert (env["GROUP_RANK"], env["GROUP_WORLD_SIZE"], env["TORCHELASTIC_RESTART_COUNT"]) == ("0", "1", "0")
        assert (env["MASTER_ADDR"], env["MASTER_PORT"]) == ("127.0.0.1", ranks[0]["MASTER_PORT"])
        assert env["TORCHELASTIC_USE_AGENT_STORE"] == "False"
    assert len({env["TORCHELASTIC_ERROR_FILE"] for env in ranks}) == 3


def test_a_single_child_gets_no_rank_variables(box):
    [env] = environments(box.supervise("--", *python(PRINT_ENVIRONMENT)).ends())
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT", "TORCHELASTIC_RUN_ID"} & env.keys()


def test_each_attempt_gets_a_fresh_port_and_the_same_run_id(box):
    script = PRINT_ENVIRONMENT + "\nif os.environ['TORCHELASTIC_RESTART_COUNT'] < '2': os.kill(os.getpid(), 9)"
    attempts = environments(box.supervise("-n", 1, "--no-adapt", "--", *python(script)).ends())
    assert [env["TORCHELASTIC_RESTART_COUNT"] for env in attempts] == ["0", "1", "2"]
    assert len({env["MASTER_PORT"] for env in attempts}) == 3
    assert len({env["TORCHELASTIC_RUN_ID"] for env in attempts}) == 1


def test_arguments_reach_the_command_as_they_are(box):
    words = ["a b", "", "$HOME", "--", "-n", "{0}", "é\n"]
    job = box.supervise("--", *python("import json, sys; print(json.dumps(sys.argv[1:]))"), *words).ends()
    assert json.loads(job.out) == words


def test_a_rank_inherits_no_descriptor_and_no_signal_mask(box):
    script = "ls /proc/$$/fd; grep -E 'SigBlk|SigIgn' /proc/self/status"
    assert box.supervise("-n", 1, "--", "sh", "-c", script).ends().out.split() == [
        *"012",
        "SigBlk:",
        "0" * 16,
        "SigIgn:",
        "0" * 16,
    ]


@pytest.mark.parametrize(
    ("script", "code"), [("exit 3", 3), ("exit 9", 9), ("exit 75", 1), ("kill -9 $$", 137), ("kill -SEGV $$", 139)]
)
def test_giving_up_exits_with_the_root_causes_code(box, script, code):
    box.supervise("--max-restarts", 1, "--", "sh", "-c", script).ends(code)
    assert box.status()["state"] == "failed"


def test_max_restarts_bounds_a_crash_loop(box):
    box.supervise("--max-restarts", 3, "--no-adapt", "--", "sh", "-c", "kill -9 $$").ends(137)
    assert box.status()["restarts"] == 3


def test_the_rank_that_died_first_is_named_and_its_family_ends_before_the_next_attempt(box):
    job = box.supervise("-n", 2, "--", *python(FAMILY))
    job.until_printed("^ready", 2)

    def whole_family():
        found = {pid for pid, env in box.processes().items() if "RANK" in env or len(env) == 2}
        return found if len(found) == 8 else None

    old = job.until(whole_family)
    os.kill(int(job.until_printed(r"^ready 1 (\d+)")), signal.SIGKILL)
    job.until_printed("^ready", 3)
    assert not old & box.processes().keys()
    assert "rank 1 was killed" in job.err
    job.send(signal.SIGINT)
    job.ends(130)


def test_nothing_outlives_a_killed_supervisor(box):
    job = box.supervise("-n", 2, "--", *python(FAMILY))
    job.until_printed("^ready", 2)
    job.send(signal.SIGKILL)
    wait_for(lambda: not box.processes(), box.processes)
    assert box.status()["state"] == "stopped"


def test_the_next_supervisor_clears_what_is_left_when_the_keeper_died_too(box):
    script = FIRST_TIME + "if first: os.system('setsid sleep 1000 &'); print('ready'); time.sleep(1000)"
    job = box.supervise("--", *python(script))
    job.until_printed("^ready")
    [keeper] = [pid for pid, env in box.processes().items() if "SUPERVISE_POOL" not in env and pid != job.pid]
    os.kill(keeper, signal.SIGKILL)
    job.send(signal.SIGKILL)
    job.ends(-9)
    assert box.processes()
    box.supervise("--", *python(script)).ends()
    assert not box.processes()
    assert box.causes() == ["killed"]


def test_a_child_inherited_from_the_shell_is_left_alone(box):
    job = box.start("sh", "-c", 'sleep 1000 & echo $!; exec "$0" -- true', SUPERVISE).ends()
    bystander = int(job.out)
    assert bystander in box.processes()
    os.kill(bystander, signal.SIGKILL)
    wait_for(lambda: not box.processes())


def test_restarts_leak_no_descriptor(box):
    job = box.supervise("-n", 2, "--no-adapt", "--max-restarts", 20, "--", "sh", "-c", "echo ready; exec sleep 1000")

    def descriptors(attempt):
        job.until_printed("^ready", 2 * attempt)
        job.until(lambda: box.live().get("attempt") == attempt)
        # Probes open a file for a moment, so the least of many counts is the lasting one.
        return min(len(os.listdir(f"/proc/{job.pid}/fd")) for _ in range(200))

    counts = []
    for attempt in range(1, 9):
        counts.append(descriptors(attempt))
        os.kill(job.rank(attempt % 2), signal.SIGKILL)
    assert min(counts[-3:]) <= counts[0]
    job.send(signal.SIGTERM)
    job.ends(75)


def test_the_memory_limit_kills_a_pool_that_exceeds_it(box):
    script = "import time; held = bytes(range(256)) * (120 << 12); time.sleep(1000)"
    job = box.supervise("-n", 2, "--memory-limit", "200M", "--max-restarts", 0, "--", *python(script)).ends(137)
    assert box.causes() == ["host-memory"]
    assert "--memory-limit" in job.err


def test_the_memory_limit_counts_shared_pages_once(box):
    script = """
import os, time
held = bytes(range(256)) * (120 << 12)
for _ in range(4):
    if os.fork() == 0: break
os.write(1, b'ready\\n')
while not os.path.exists('go'): time.sleep(0.01)
"""
    job = box.supervise("--memory-limit", "200M", "--", *python(script))
    job.until_printed("^ready", 5)
    box.watched_for(job, 1.5)
    job.until(lambda: box.live().get("memory", 0) > 100 << 20)
    box.go()
    job.ends()
    assert box.causes() == []


def test_a_restart_waits_until_the_dead_have_let_go_of_the_gpu(box):
    script = "if [ -e seen ]; then test -e gpu-free; else touch seen; kill -9 $$; fi"
    box.supervise("--", "sh", "-c", script, env={"LD_LIBRARY_PATH": str(BUILD / "tests/lib")}).ends()
    assert box.causes() == ["killed"]


def test_descriptors_that_the_shell_opened_for_the_command_reach_it(box):
    assert box.start("bash", "-c", '"$0" -- cat <(echo through)', SUPERVISE).ends().out == "through\n"
