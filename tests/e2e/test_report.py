"""`supervise report`, as a browser shows it, and the record that it is made from."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from browser import Browser
from harness import TOY, python, wait_for

HOSTILE = "</pre></title><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">&amp;"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


def show(box, browser, run_dir="run"):
    """Opens the run's report, having checked what must hold for every one."""
    path = box.path / f"report-{len(box.jobs)}.html"
    box.tool("report", run_dir, path)
    assert path.read_bytes().decode().endswith("</html>\n")
    assert path.stat().st_size < 400_000
    page = browser.open(path)
    assert [request["request"]["url"] for request in page.heard("Network.requestWillBeSent")] == [path.as_uri()]
    assert page.heard("Log.entryAdded") == []
    assert page.each("script, img, iframe, link") == []
    assert page.value("document.documentElement.scrollWidth <= innerWidth")
    return page


def samples(box, attempt):
    head, *lines = (box.run_dir / f"attempts/{attempt}/samples.jsonl").read_text().splitlines()
    assert json.loads(head) == {"version": 1}
    return [json.loads(line) for line in lines]


def test_a_rescued_run_is_told_in_full(box, browser):
    trainer = [TOY, "steps=150", "pace=5000", "eval_every=70", "hog_mib=300", "at=step:75:1:hog", "at=step:76:1:hang"]
    box.supervise("-n", 2, "--memory-limit", "100M", "--checkpoint-every", 20, "--", *trainer).ends()
    page = show(box, browser)
    assert page.text("h1 .badge") == "finished"
    assert "micro_batch to 4" in page.text(".callout")
    assert page.each("#timeline a", "e.getAttribute('href')") == ["#attempt-1"]
    assert "attempt 2" in page.text("#timeline")
    assert page.each("#memory .legend span") == ["all", "rank 0", "rank 1", "limit", "out of memory"]
    assert "of 100 MiB" in page.text("#memory .legend")
    assert min(page.each("#memory .line, #loss .training.line", "e.getBBox().width")) > 100
    assert len(page.each("#loss .rule")) == 1
    for told in ["host-memory", "rank 1 was killed", "went over --memory-limit", "micro_batch: 8 -> 4", "from step"]:
        assert told in page.text("#attempt-1")
    assert "fault hog at step 75" in page.text("#attempt-1 pre")
    assert f"{len(box.events('checkpoint'))} checkpoints" in page.text("#checkpoints")
    assert sum(float(share[:-1]) for share in page.each("#time td:last-child")) == pytest.approx(100, abs=0.5)
    assert len(page.screenshot()) > 20_000
    assert browser.open(next(box.path.glob("*.html")), width=400).value("document.documentElement.scrollWidth") <= 400


def test_a_failed_wrapped_trainers_text_stays_text_and_its_secrets_are_masked(box, browser):
    (box.path / "t.py").write_text(r"""
import os, sys
for step in range(1, 30):
    print({"loss": 1 / step, "eval_loss": 1e9})
print("x" * 100000)
print("logging in with", os.environ["WANDB_API_KEY"], sys.argv[2], "hf_" + "A1b2" * 8, os.environ["SSH_KEY"])
print("password=\x1b[1mfourth-secret\x1b[0m")
sys.stdout.buffer.write(b"\r10%\r\x1b[32m99%\x1b[0m \xff\xfe\n")
raise ValueError(sys.argv[3])
""")
    env = {"WANDB_API_KEY": "first-secret", "SSH_KEY": "third-secret\nover-two-secret-lines"}
    command = [python("")[0], "t.py", "--hub-token", "second-secret", HOSTILE]
    box.supervise("--", *command, env=env).ends(1)
    box.run_dir = box.run_dir.rename(box.path / "<img src=x>")
    page = show(box, browser, box.run_dir)
    assert page.value("document.title") == "<img src=x>: failed"
    assert HOSTILE in page.text("article h3")
    assert HOSTILE in page.text("article pre")
    assert "logging in with [redacted] [redacted] [redacted] [redacted]\n" in page.text("article pre")
    assert "\n99% ??\n" in page.text("article pre")
    assert "-secret" not in page.value("document.documentElement.outerHTML")
    assert max(map(float, page.each("#loss .y"))) <= 1
    assert page.each("#checkpoints") == []
    assert "Gave up" in page.text(".callout")


def test_the_output_of_rank_0_stands_in_for_a_silent_ranks(box, browser):
    script = "[ $RANK = 0 ] && echo hello && touch said && exec sleep 1000; until [ -e said ]; do :; done; exit 3"
    box.supervise("-n", 2, "--", "sh", "-c", script).ends(3)
    page = show(box, browser)
    assert "rank 1 failed" in page.text("#attempt-1 h3")
    assert page.text("#attempt-1 pre") == "hello\n"


def test_a_running_job_and_one_whose_supervisor_was_killed(box, browser):
    script = "import os, time; print('key', os.environ['API_TOKEN']); time.sleep(1000)"
    job = box.supervise("--", *python(script), env={"API_TOKEN": "first-secret"})
    tail = box.run_dir / "attempts/1/tail.json"
    job.until(lambda: tail.exists() and "key" in tail.read_text())
    assert show(box, browser).text("h1 .badge") == "running"
    job.send(signal.SIGKILL)
    wait_for(lambda: not box.processes())
    page = show(box, browser)
    assert "its supervisor was killed" in page.text(".callout")
    assert page.text("#output pre") == "key [redacted]\n"
    assert page.each("#memory .legend span")[:2] == ["all", "trainer"]


def test_a_damaged_run_is_reported_as_far_as_it_can_be(box, browser):
    box.supervise("--checkpoint-every", 10, "--", TOY, "at=step:55:0:kill").ends()
    journal = box.run_dir / "events.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join("\0garbage\n" if '"event":"attempt"' in line else line for line in lines))
    max(box.run_dir.glob("checkpoints/*.manifest")).write_bytes(b"torn")
    (box.run_dir / "attempts/1/tail.json").write_text('{"lines": [')
    extreme = {"seconds": 1e300, "step": -(2**63), "loss": -1e308, "memory": 2**64 - 1, "rank_memory": [0, 2**64 - 1]}
    (box.run_dir / "attempts/1/samples.jsonl").write_text(
        f'{{"version":1}}\n[]\n{{"seconds":"x"}}\n{json.dumps(extreme)}\n'
    )
    page = show(box, browser)
    assert "2 damaged lines" in page.text(".callout")
    assert ".manifest" in page.text(".callout")
    assert "was killed" in page.text("#attempt-1")
    assert page.each("#attempt-1 pre") == []
    journal.write_text("")
    assert "no record of a start" in show(box, browser).text(".callout")


def test_a_run_of_the_first_release_has_a_report(box, browser):
    shutil.copytree(Path(__file__).parent.parent / "fixtures/run-v1", box.run_dir)
    page = show(box, browser)
    assert "rank 1 was killed" in page.text("#failures")
    assert page.each("section", "e.id") == ["timeline", "checkpoints", "time", "failures", "output"]


def test_a_million_steps_with_hundreds_of_failures_make_a_small_page(box, browser):
    box.supervise("--", TOY, "steps=20", "at=step:5:0:kill").ends()
    failure = box.events("failure")[0]
    events = box.events("started")
    for attempt in range(1, 201):
        first, time = (attempt - 1) * 5000, f"2030-01-{1 + attempt // 24:02}T{attempt % 24:02}"
        snapshot = {"attempt": attempt, "sequence": 1, "step": first + 5000, "ranks": 1}
        events += [
            {"time": f"{time}:00:00.000Z", "event": "attempt", "attempt": attempt},
            {"time": f"{time}:00:10.000Z", "event": "restored", "step": first},
            {"time": f"{time}:50:00.000Z", "event": "checkpoint", "snapshot": snapshot, "stored_bytes": 1 << 30},
            failure | {"time": f"{time}:59:00.000Z", "attempt": attempt, "seconds": 3540},
        ]
        rows = [
            {"seconds": 10 + 35 * i, "step": first + 51 * i, "loss": 2 + i % 3, "memory": i << 20} for i in range(100)
        ]
        rows[50]["loss"] += 80 * (attempt == 77)
        folder = box.run_dir / f"attempts/{attempt}"
        folder.mkdir(exist_ok=True)
        (folder / "samples.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [{"version": 1}, *rows]))
    events[0]["time"] = events[1]["time"]
    (box.run_dir / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    page = show(box, browser)
    assert "1000000steps" in page.text(".tiles")
    assert f"{199 * 49}steps done again" in page.text(".tiles")
    assert len(page.each("article")) == 40
    assert "160 more" in page.text("#failures")
    assert page.each("#loss .training.line", "e.getBBox().height")[0] > 140


def test_samples_are_as_the_format_says(box):
    job = box.supervise("-n", 2, "--", TOY, "eval_every=20", "at=eval:20:0:wait")
    job.until_printed("fault wait")
    box.watched_for(job, 0.3)
    box.go()
    job.ends()
    last = samples(box, 1)[-1]
    assert 0 < last["eval_seconds"] < last["seconds"]
    assert {sample["loss"] for sample in samples(box, 1)} <= {None, 1.0}
    assert any(len(sample["rank_memory"]) == 2 and min(sample["rank_memory"]) > 0 for sample in samples(box, 1))


def test_a_report_overwrites_nothing_but_a_page(box):
    box.supervise("--", "true").ends()
    assert "must end in .html" in box.tool("report", "run", "run/events.jsonl", code=125).err
    assert "No such file" in box.tool("report", "run", "nowhere/r.html", code=125).err
    os.mkfifo(box.path / "fifo.html")
    assert "not a regular file" in box.tool("report", "run", "fifo.html", code=125).err
    assert box.status()["state"] == "finished"


def test_lifted_remedies_have_the_names_that_the_trainer_gives_them(box):
    box.supervise("--", TOY, "steps=3").ends()
    knobs = [{"name": "micro_batch", "label": "--batch-size"}, {"name": "loader_workers", "label": "--workers"}]
    events = [
        {"event": "reconfigured", "adapted": {"micro_batch": 2, "loader_workers": 1}},
        {"event": "lifted", "step": 3, "knobs": knobs, "adapted": {"loader_workers": 1}},
    ]
    with (box.run_dir / "events.jsonl").open("a") as journal:
        journal.writelines(json.dumps(event) + "\n" for event in events)
    box.tool("report", "run", "report.html")
    page = (box.path / "report.html").read_text()
    assert "lifted --batch-size=2, by a restart" in page
    assert "still changed: --workers=1" in page
