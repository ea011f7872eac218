"""What a Worker tells the supervisor about results that can change, and resumes that are not exact."""

import sys

import pytest
from harness import python

supervise = pytest.importorskip("supervise")

OUT_OF_MEMORY = """
import sys, supervise
worker = supervise.Worker()
sampler = supervise.Sampler(worker, samples=64, global_batch=16, {options})
worker.restore()
worker.step()
print(sampler.micro_batch, flush=True)
if sampler.micro_batch > {fits}:
    sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
sys.exit(worker.finish())
"""


def knobs(box):
    return {knob["name"]: knob for knob in box.events("linked")[-1]["knobs"]}


@pytest.mark.parametrize(("options", "lowest"), [("micro_batch_floor=4", 4), ("adapt_micro_batch=False", 16)])
def test_no_remedy_goes_below_a_samplers_floor(box, options, lowest):
    job = box.supervise("--", *python(OUT_OF_MEMORY.format(options=options, fits=1))).ends(1)
    assert min(map(int, job.out.split())) == lowest


def test_a_sampler_that_changes_results_is_named_and_can_be_forbidden(box):
    program = python(OUT_OF_MEMORY.format(options="changes_results='in-batch negatives'", fits=8))
    forbidden = box.supervise("--keep-recipe", "--", *program).ends(1)
    assert set(forbidden.out.split()) == {"16"}
    assert "in-batch negatives" in forbidden.err.split("hint: ")[-1]
    assert "in-batch negatives" in box.supervise("--fresh", "--", *program).ends().err
    assert box.status()["changes_results"] is True


def test_reset_calls_a_setting_what_the_trainer_calls_it(box):
    source = """
import sys, supervise
worker = supervise.Worker()
batch = worker.micro_batch(8, label="per_device_train_batch_size")
worker.restore()
worker.step()
sys.exit("torch.OutOfMemoryError: CUDA out of memory." if batch > 4 else worker.finish())
"""
    box.supervise("--", *python(source)).ends()
    assert "dropped per_device_train_batch_size=4" in box.tool("reset", "run").err


def test_the_caps_of_two_stages_are_both_named_in_words_that_fit_a_trainer(box):
    source = """
import sys, supervise
for stage in "first", "second":
    worker = supervise.Worker(stage=stage)
    length = worker.cap("max_length", first=32 if stage == "first" else 16, floor=8)
    worker.describe_knob("max_length", changes_results="samples are cut", label="max_length")
    if worker.restore() == 0:
        if length is None:
            sys.exit("torch.OutOfMemoryError: CUDA out of memory.")
        worker.step()
    worker.finish()
"""
    job = box.supervise("--", *python(source)).ends()
    assert "cut training samples to 16 tokens" in job.err
    assert "max_length=32, max_length@1=16" in box.tool("reset", "run").err


def test_export_does_not_send_the_user_of_a_worker_to_the_trainers_own_folder(box):
    box.supervise("--", *python("import supervise; supervise.Worker().restore(); raise ValueError")).ends(1)
    assert box.tool("export", "run", "out.safetensors", code=125).err.endswith("has no checkpoint\n")


def test_a_trainer_describes_its_knobs_and_its_resume(box):
    source = """
import os, sys, supervise
worker = supervise.Worker()
worker.micro_batch(8, changes_results="not known yet", label="--batch")
worker.eval_batch(8, label="--eval")
worker.loader_workers(2, label="--threads")
if worker.restore() == 0:
    worker.step()
    worker.inexact("a stream cannot seek")
    worker.evaluate(lambda: os.kill(os.getpid(), 9))
worker.describe_knob("micro_batch")
worker.describe_knob("eval_batch", changes_results="it pads")
worker.step()
worker.evaluate(lambda: None, snapshot=False)
worker.step()
sys.exit(worker.finish())
"""
    job = box.supervise("--no-adapt", "--", *python(source)).ends()
    assert "(from memory, a stream cannot seek)" in job.err
    assert box.events("failure")[0]["knobs"][0]["caveat"] == "not known yet"
    described = {name: (knob["label"], knob["changes_results"], knob["caveat"]) for name, knob in knobs(box).items()}
    assert described == {
        "micro_batch": ("--batch", False, ""),
        "eval_batch": ("--eval", True, "it pads"),
        "loader_workers": ("--threads", False, ""),
    }


# Each case is a stage of one process, since importing torch takes most of the time.
CASES = """
import torch, supervise
from torch import nn

for case in ["plain", "norm", "frozen norm", "unfrozen later", "scheduler", "tracked scheduler", "loader", "derived",
             "loose weight", "weight in a dict", "tracked scheduler, late"]:
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2) if "norm" in case or "later" in case else nn.Identity())
    model[1].train("frozen" not in case)
    loose = [nn.Parameter(torch.ones(1))] if "weight" in case else []
    optimizer = torch.optim.SGD([*model.parameters(), *loose])
    worker = supervise.Worker(stage=case)
    if case == "weight in a dict":
        worker.track("others", {"temperature": loose[0]}, supervise.Layout.DATA_PARALLEL)
    if "tracked" not in case:
        worker.micro_batch(4)
    worker.track("model", model, supervise.Layout.DATA_PARALLEL)
    worker.track("optimizer", optimizer, supervise.Layout.DATA_PARALLEL)
    if "scheduler" in case or case == "derived":
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    if "tracked" in case:
        sampler = supervise.Sampler(worker, samples=8, global_batch=2)
        worker.track("scheduler", scheduler, supervise.Layout.DATA_PARALLEL)
    if case == "derived":
        worker.derived_from_step(data=True, learning_rate=True)
    worker.restore()
    for batch in torch.utils.data.DataLoader(range(4)) if case in ("loader", "derived") else range(4):
        if "tracked" in case:
            sampler.next()
            optimizer.step()
            scheduler.step()
        worker.step()
        if case == "tracked scheduler, late" and batch == 1:
            scheduler.step()
        if case == "unfrozen later":
            model.train()
    worker.finish()
"""


def test_batch_norm_and_untracked_state_are_noticed(box):
    pytest.importorskip("torch")
    box.supervise("--", sys.executable, "-c", CASES).ends()
    links, stage = {}, None
    for event in box.events():
        if event["event"] == "stage":
            stage = event["name"]
        elif event["event"] == "linked" and stage:
            links[stage] = event
    assert {case for case, link in links.items() if link["knobs"][0]["changes_results"]} == {"norm", "unfrozen later"}
    inexact = {case: link["inexact"] for case, link in links.items() if link["inexact"]}
    assert inexact.keys() == {"scheduler", "loader", "loose weight", "tracked scheduler, late"}
    assert "scheduler" in inexact["scheduler"]
    assert "DataLoader" in inexact["loader"]


@pytest.mark.parametrize("tracked", ["itself", "wrapped"])
def test_a_resumed_run_is_marked_if_its_scheduler_steps_after_the_worker(box, tracked):
    pytest.importorskip("torch")
    source = f"""
import os, sys, types, supervise, torch
weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], 1)
itself = scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
wrapped = types.SimpleNamespace(inner=itself, state_dict=itself.state_dict, load_state_dict=itself.load_state_dict)
worker = supervise.Worker()
for name, state in dict(weight=weight, optimizer=optimizer, scheduler={tracked}).items():
    worker.track(name, state, supervise.Layout.DATA_PARALLEL)
for epoch in range(worker.restore(), 2):
    optimizer.step()
    worker.step()
    if epoch == 0 and "dies" in sys.argv:
        worker.evaluate(lambda: os.kill(os.getpid(), 9))
    scheduler.step()
sys.exit(worker.finish())
"""
    box.supervise("--", sys.executable, "-c", source).ends()
    assert box.status()["changes_results"] is False
    job = box.supervise("--fresh", "--", sys.executable, "-c", source, "dies").ends()
    assert box.status()["changes_results"] is True
    assert "a restart may have skipped a scheduler's step" in job.err


@pytest.mark.parametrize("begin", ["sampler.next()", "worker.fence()"])
def test_an_evaluation_in_the_middle_of_an_update_is_not_saved_as_the_step_before(box, begin):
    source = f"""
import os, sys, supervise
worker, state = supervise.Worker(), dict(updates=0)
sampler = supervise.Sampler(worker, samples=8, global_batch=2)
worker.track("state", state, supervise.Layout.DATA_PARALLEL)
def crash():
    if not os.path.exists("died"):
        os.mkdir("died")
        os.kill(os.getpid(), 9)
for step in range(worker.restore(), 4):
    {begin}
    state["updates"] += 1
    if step == 2:
        worker.evaluate(crash)
    worker.step()
print(state["updates"])
sys.exit(worker.finish())
"""
    assert box.supervise("--", *python(source)).ends().out == "4\n"


def test_another_command_takes_nothing_for_its_own_that_was_written_after_a_workers_run(box):
    program = python(OUT_OF_MEMORY.format(options="", fits=16))
    box.supervise("--", *program).ends()
    (box.path / "ckpt_1.json").write_text("{}")
    box.supervise("--", *program, "more").ends()
    assert box.events("attempt")[-1]["kept"] == []


def test_a_state_dict_that_communicates_is_refused_before_training(box):
    pytest.importorskip("torch")
    source = """
import os, supervise, torch, torch.distributed as dist
worker = supervise.Worker()
dist.init_process_group("gloo")
class Shards:
    def __init__(self, gathers):
        self.gathers = gathers
    def state_dict(self):
        if self.gathers:
            dist.all_reduce(torch.ones(1))
        return {}
    def load_state_dict(self, state):
        pass
worker.track("local", Shards(gathers=False), supervise.Layout.PER_RANK)
worker.track("gathered", Shards(gathers=True), supervise.Layout.PER_RANK)
print("training")
"""
    job = box.supervise("-n", 2, "--max-restarts", 0, "--", *python(source)).ends(1)
    assert "gathered cannot be saved: its state_dict() communicates" in job.err
    assert "training" not in job.out


def test_a_deferred_loss_is_read_a_step_late_unless_a_snapshot_is_due(tmp_path):
    reads, now = [], 0

    def loss_of(step):
        return lambda: reads.append((step, now)) or (float("nan") if step == 6 else 1.0)

    with supervise.Worker(run_dir=tmp_path, checkpoint_every=3) as worker:
        worker.track("state", {}, supervise.Layout.DATA_PARALLEL)
        worker.restore()
        for now in range(1, 8):
            worker._native.step_deferred(loss_of(now))
    assert reads == [(1, 2), (2, 3), (3, 3), (4, 5), (5, 6), (6, 6)]
    with pytest.raises(supervise.Error) as refusal:
        supervise.load(tmp_path, step=6)
    assert refusal.value.hint == "it has steps 3"


DDP = """
import os, sys, torch, supervise
torch.distributed.init_process_group("gloo")
model = torch.nn.Linear(2, 2)
parallel = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters={finds_unused})
worker = supervise.Worker()
worker.track("model", model, supervise.Layout.DATA_PARALLEL)
first = worker.restore()
for step in range(first, 4):
    parallel(torch.ones(2)).sum().backward()
    if (first, step, worker.rank) == (0, 3, 0):
        os.kill(os.getpid(), 9)
    worker.step()
code = worker.finish()
torch.distributed.barrier()
os._exit(code)
"""


@pytest.mark.parametrize("finds_unused", [False, True])
def test_a_restart_of_ddp_on_three_ranks_is_exact_only_if_its_sums_keep_their_order(box, finds_unused):
    pytest.importorskip("torch")
    program = python(DDP.format(finds_unused=finds_unused))
    job = box.supervise("-n", 3, "--no-adapt", "--checkpoint-every", 1, "--", *program).ends()
    assert (", exact)" in job.err, "same samples; DDP" in job.err) == (finds_unused, not finds_unused)
    assert box.events("linked")[-1]["inexact"] == ""
