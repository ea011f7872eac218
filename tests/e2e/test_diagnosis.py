"""What a run says of a failure: its phase, its rank, and none of the user's secrets."""

import pytest
from harness import python


def last_failure(box, *fields):
    return tuple(box.status()["failures"][-1].get(field) for field in fields)


def test_a_rank_that_prints_nothing_is_in_the_phase_of_the_one_that_prints(box):
    script = """
import os, time
print('loading the model')
if os.environ['RANK'] == '0':
    print('epoch 2 step 7 loss 0.5\\nValidating:   0%|   | 0/3 [00:00<?, ?it/s]', flush=True)
    open('printed', 'w').close()
    time.sleep(1000)
while not os.path.exists('printed'): time.sleep(0.01)
bytearray(1 << 60)
"""
    box.supervise("-n", 2, "--max-restarts", 0, "--", *python(script)).ends(None)
    assert last_failure(box, "cause", "rank", "phase", "epoch") == ("host-memory", 1, "eval", 2)


def test_the_traceback_of_a_helper_that_outlives_its_killed_parent_is_no_cause(box):
    script = """
import os, signal, socket, traceback
from multiprocessing.connection import Connection
ours, theirs = socket.socketpair()
if os.fork() == 0:
    ours.close()
    theirs.send(b'never read')
    try:
        Connection(theirs.detach()).recv_bytes()
    finally:
        os.write(2, traceback.format_exc().encode())
        os._exit(1)
ours.recv(1, socket.MSG_PEEK)
ours.close()
os.wait()
os.kill(os.getpid(), signal.SIGKILL)
"""
    job = box.supervise("--max-restarts", 0, "--", *python(script)).ends(None)
    assert "Connection reset by peer" in job.err
    assert box.causes() == ["killed"]


def test_ranks_that_all_wait_for_each_other_are_not_named(box):
    script = "import time\ndef all_reduce(): time.sleep(1000)\nprint('step 1')\nall_reduce()"
    box.supervise("-n", 2, "--hang-timeout", "1s", "--max-restarts", 0, "--", *python(script)).ends(None)
    assert last_failure(box, "cause", "rank") == ("hang", None)


def test_a_server_that_fails_once_is_tried_again(box):
    script = """
import os, socket, urllib.request
if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0':
    closed = socket.socket()
    closed.bind(('127.0.0.1', 0))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(f'http://127.0.0.1:{closed.getsockname()[1]}/model')
"""
    box.supervise("-n", 1, "--", *python(script)).ends()
    assert last_failure(box, "cause", "transient") == ("program-error", True)


SECRETS = (
    "postgres://u:HORSEa/x9@localhost/db https://hooks.slack.com/services/T0/B0/HORSEb AccountKey=HORSEc; "
    'db_password: "a HORSEd" https://example.com/y?X-Amz-Signature=HORSEe'
)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_explain_masks_secrets(box, flags):
    (box.path / "job.log").write_text(f"ValueError: cannot use {SECRETS}\n")
    text = box.tool("explain", *flags, "job.log").out
    assert "cannot use postgres://[redacted]@localhost/db" in text
    assert "HORSE" not in text


def test_a_runs_own_messages_mask_secrets(box):
    # The trainer's own output is passed on as it is, so it goes to the other stream.
    (box.path / "fit.sh").write_text(f"echo 'ValueError: cannot use {SECRETS}' \"$2\"; exit 1")
    job = box.supervise("--", "sh", "fit.sh", "--hub-token", "HORSEf").ends(None)
    assert "cannot use postgres://[redacted]@localhost/db" in job.err
    assert "HORSE" not in job.err
