"""`trainers.py DEVICE NAME ARGUMENT...` runs one trainer of checks.py. Each prints its results as lines of JSON."""

import contextlib
import hashlib
import json
import os
import resource
import signal
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import supervise

SAME = supervise.Layout.DATA_PARALLEL
CUDA = sys.argv[1] == "cuda"
DEVICE = (
    torch.device("cuda", int(os.environ.get("RANK", 0)) % torch.cuda.device_count()) if CUDA else torch.device("cpu")
)


def report(**results):
    os.write(1, json.dumps(results).encode() + b"\n")


def die_once(step):
    if not (marker := Path(os.environ["TRAINER_SCRATCH"], str(step))).exists():
        marker.touch()
        signal.raise_signal(signal.SIGKILL)


def digest(model):
    values = b"".join(repr(value.flatten().tolist()).encode() for value in model.state_dict().values())
    return hashlib.sha256(values).hexdigest()


def capacity():
    """The bytes beyond which the real allocator refuses. On the CPU, a limit on the address space makes it so."""
    if CUDA:
        return torch.cuda.mem_get_info()[1]
    room = 16 << 30
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + room
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    return room


def reserve(size):
    return torch.empty(int(size), dtype=torch.uint8, device=DEVICE)


class Job:
    def __init__(self, worker):
        torch.manual_seed(0)
        layers = [nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Flatten(), nn.Dropout(), nn.Linear(512, 4096)]
        self.model = nn.Sequential(*layers).to(DEVICE, memory_format=torch.channels_last)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=CUDA)
        self.data = torch.randn(256, 4, 8, 8).to(DEVICE)
        self.sampler = supervise.Sampler(worker, samples=256, global_batch=32 * worker.ranks)
        # Each rank trains alone, which keeps collectives out of all but the evaluation.
        layout = SAME if worker.ranks == 1 else supervise.Layout.PER_RANK
        worker.track("model", self.model, layout)
        worker.track("optimizer", self.optimizer, layout)

    def update(self, bytes_a_sample=0):
        self.optimizer.zero_grad()
        for samples, weight in self.sampler.next():
            activations = reserve(len(samples) * bytes_a_sample)
            (self.model(self.data[samples]).square().mean() * weight).backward()
            del activations
        if CUDA:
            # The update is then still queued when the snapshot begins, which must wait for it.
            torch.cuda._sleep(20_000_000)
        self.optimizer.step()
        time.sleep(0.005)  # Snapshots are named some steps ahead, and should keep up.


def hungry_training(worker):
    job = Job(worker)
    resumed, room = worker.restore(), capacity()
    for done in range(resumed, 30):
        job.update(room // 24 if done >= 20 else 0)  # Long samples come up late.
        worker.step()
    report(resumed=resumed)


def perceptron(worker):
    """With too much state to copy in each step."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 1024), nn.Tanh(), nn.Linear(1024, 1024)).to(DEVICE)
    data = torch.randn(256, 64).to(DEVICE)
    if worker.ranks > 1:
        start_process_group()
    parallel = nn.parallel.DistributedDataParallel(model) if worker.ranks > 1 else model
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    sampler = supervise.Sampler(worker, samples=256, global_batch=32 * worker.ranks)
    worker.track("model", parallel, SAME)
    worker.track("optimizer", optimizer, SAME)

    def update(before_pass=lambda _: None, dropout=0.0):
        def forward(samples):
            held = before_pass(samples)  # noqa: F841
            return parallel(nn.functional.dropout(data[samples], dropout)).square().mean()

        optimizer.zero_grad()
        loss = worker.accumulate(sampler.next(), forward)
        optimizer.step()
        worker.step(loss)

    return model, update


def one_long_batch(worker, at):
    model, update = perceptron(worker)
    resumed, room = worker.restore(), capacity()
    for done in range(resumed, 30):
        update(lambda samples, done=done: reserve(len(samples) * room // 24 if done == int(at) else 0))
    report(norm=sum(weight.norm().item() for weight in model.parameters()))


def failing(worker, how):
    """The last rank fails in step 16, while the host of any other runs ahead of its GPU."""

    def strike(_):
        if done == 15 and worker.rank == worker.ranks - 1 and resumed == 0 and how != "not":
            if CUDA:
                torch.cuda.synchronize()
            if how == "raises":
                raise ValueError("the label is out of range")
            signal.raise_signal(signal.SIGKILL)

    torch.use_deterministic_algorithms(True)
    model, update = perceptron(worker)
    for done in range(resumed := worker.restore(), 30):  # noqa: B007
        update(strike, dropout=0.1)
    if worker.rank == 0:
        report(resumed=resumed, weights=digest(model))


def bad_index(worker):
    """A kernel's assertion breaks the CUDA context, after which nothing can be copied from the GPU."""
    model, update = perceptron(worker)
    for done in range(worker.restore(), 30):
        update(lambda _, done=done: model[0].bias[torch.tensor([1 << 20 if done == 15 else 0], device=DEVICE)])


def fragmenting(worker):
    """Every other tenth of the memory is free, and then three tenths are needed in one piece."""
    worker.restore()
    tenth = torch.cuda.mem_get_info()[0] // 10 >> 22 << 22
    reserve(8 * tenth)
    kept = [reserve(tenth) for _ in range(8)][::2]
    reserve(3 * tenth)
    report(kept=len(kept))


def needing(worker, share):
    worker.restore()
    reserve(float(share) * capacity())
    status = Path(os.environ["TRAINER_SCRATCH"], "crowded/live.json")
    while '"used"' not in (status.read_text() if status.exists() else ""):
        time.sleep(0.05)
    report(gpu=json.loads(status.read_text())["gpu"])


def language_model(worker):
    """On 1 GiB, neither one sample's activations fit, nor the logits of an evaluation."""
    import transformers

    torch.manual_seed(0)
    torch.cuda.set_per_process_memory_fraction(2**30 / capacity())
    config = transformers.GPT2Config(vocab_size=8192, n_positions=2048, n_embd=256, n_layer=24, n_head=4)
    data = [{"input_ids": row, "labels": row} for row in torch.randint(8192, (24, 2048))]
    sizes = {"per_device_train_batch_size": 1, "per_device_eval_batch_size": 1, "max_steps": 2, "eval_steps": 2}
    quiet = {"report_to": [], "disable_tqdm": True}
    args = transformers.TrainingArguments(
        os.environ["TRAINER_SCRATCH"], optim="sgd", eval_strategy="steps", save_strategy="no", **quiet, **sizes
    )
    trainer = transformers.Trainer(
        transformers.GPT2LMHeadModel(config), args, None, data, data, compute_metrics=lambda _: {}
    )
    trainer.remove_callback(transformers.PrinterCallback)
    supervise.huggingface.attach(trainer, worker)
    trainer.train()
    sys.exit()


def start_process_group():
    if CUDA and torch.cuda.device_count() == 1:  # As in share-gpu.
        os.environ.update(NCCL_HOSTID=f"rank{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo")
    dist.init_process_group("nccl" if CUDA else "gloo")


def all_gather_embeddings(embeddings):
    gathered = reserve(embeddings.numel() * dist.get_world_size())
    dist.all_gather(list(gathered.chunk(dist.get_world_size())), embeddings)
    return gathered


def hungry_evaluation(worker):
    def evaluate():
        embeddings = reserve(0.4 * room)
        return (embeddings if local else all_gather_embeddings(embeddings))[:1024].zero_().sum().item()

    start_process_group()
    job, local = Job(worker), worker.local_eval()
    resumed, room = worker.restore(), capacity()
    for _ in range(resumed, 10):
        job.update()
        worker.step()
    worker.evaluate(evaluate)
    report(resumed=resumed)
    dist.destroy_process_group()


def exact(worker, *deaths):
    torch.use_deterministic_algorithms(True)
    # Not the default stream, which would order everything by itself.
    if CUDA:
        torch.cuda.set_stream(torch.cuda.Stream())
    job = Job(worker)
    addresses = [parameter.data_ptr() for parameter in job.model.parameters()]
    if CUDA:
        torch.cuda.reset_peak_memory_stats()
    resumed = worker.restore()
    report(
        resumed=resumed,
        in_place=addresses == [parameter.data_ptr() for parameter in job.model.parameters()],
        spare_bytes=torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() if CUDA else 0,
    )
    for done in range(resumed, 40):
        if str(done) in deaths:
            die_once(done)
        job.update()
        worker.step()
    report(weights=digest(job.model))


def capture(work):
    """On a CPU there is no graph, and the work is run anew each time."""
    if not CUDA:
        return work
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def graphed(worker, *deaths):
    torch.manual_seed(0)
    model, batch = nn.Linear(1024, 1024).to(DEVICE), torch.randn(8, 1024).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=torch.tensor(0.01, device=DEVICE), capturable=CUDA)

    def update():
        optimizer.zero_grad(set_to_none=False)
        model(batch).square().mean().backward()
        optimizer.step()

    if CUDA:
        torch.cuda.set_stream(torch.cuda.Stream())  # The warm-up must not be on the default one.
    update()
    replay, rate = capture(update), optimizer.param_groups[0]["lr"]
    worker.track("model", model, SAME)
    worker.track("optimizer", optimizer, SAME)
    for done in range(resumed := worker.restore(), 30):
        if str(done) in deaths:
            worker.evaluate(partial(die_once, done))
        replay()
        rate.mul_(0.9)
        worker.step()
        capture(lambda: (batch + 1, time.sleep(0.05)))  # The slots are pinned in these first steps.
    report(resumed=resumed, weights=digest(model))


def elsewhere(worker):
    """On the last GPU, which with several is not the current one."""
    home = torch.device("cuda", torch.cuda.device_count() - 1) if CUDA else DEVICE
    state = {"replaced": [torch.zeros(1, device=home)]}
    worker.track("state", state, SAME)
    if worker.restore() == 0:
        state.update(replaced=[torch.ones(2, device=home)], grown=[torch.ones(2, device=home)])
        worker.step()
        worker.evaluate(partial(die_once, 1))
    report(home=str(home), devices=[str(tensor.device) for (tensor,) in state.values()])


def unhurried(worker):
    worker.track("state", {}, SAME)
    worker.restore()
    loss = torch.full((), 3.0, device=DEVICE)
    for _ in range(3):  # The first ones load a kernel and allocate pinned memory, and both wait for the device.
        worker.step(loss + 0)
    if CUDA:
        torch.cuda._sleep(2_000_000_000)
    worker.step(loss + 0)
    still_busy = CUDA and not torch.cuda.current_stream().query()
    live, seen = Path(os.environ["TRAINER_SCRATCH"], "loss/live.json"), None
    while seen is None:
        time.sleep(0.05)
        with contextlib.suppress(OSError, ValueError):
            seen = json.loads(live.read_text())["loss"]
    report(still_busy=still_busy, loss=seen)


def timed(action):
    if CUDA:
        torch.cuda.current_stream().synchronize()
    start = time.perf_counter()
    result = action()
    if CUDA:
        torch.cuda.current_stream().synchronize()
    return time.perf_counter() - start, result


def time_copy(state):
    host = {name: torch.zeros(value.shape, pin_memory=CUDA) for name, value in state.items()}
    times = [timed(lambda: [host[name].copy_(state[name], non_blocking=True) for name in host])[0] for _ in range(6)]
    return statistics.median(times[1:])


def time_dcp(state, cached=CUDA):
    import torch.distributed.checkpoint as dcp

    times = []
    with tempfile.TemporaryDirectory(dir=os.environ["TRAINER_SCRATCH"]) as folder:
        writer = dcp.FileSystemWriter(folder, cache_staged_state_dict=cached)  # Its cache is pinned memory.
        for _ in range(6):
            seconds, saving = timed(lambda: dcp.async_save(state, storage_writer=writer))
            times.append(seconds)
            saving.result()
    return statistics.median(times[1:])


class Counted:
    """State that knows how often it was saved."""

    def __init__(self, tensors):
        self.tensors, self.saves = tensors, 0

    def state_dict(self):
        self.saves += 1
        return self.tensors

    def load_state_dict(self, _):
        raise AssertionError("the timed run was restarted")


def speed(worker, mib):
    state = Counted({f"t{i}": torch.randn(1 << 20, device=DEVICE) * 0.02 for i in range(int(mib) // 4)})
    copy, dcp, times = time_copy(state.tensors), time_dcp(state.tensors), []
    worker.track("state", state, SAME)
    step = worker.restore()
    # The first two are each the first use of a slot.
    while len(times) < 3 + 7:
        time.sleep(0.01)
        saves, (seconds, _), step = state.saves, timed(worker.step), step + 1
        times += [seconds] * (state.saves > saves and step % 20 == 0)
    name = torch.cuda.get_device_name() if CUDA else "the CPU"
    report(snapshot=statistics.median(times[3:]), copy=copy, dcp=dcp, device=name)


def overlapped(worker, mib):
    """Every element counts the steps."""
    state = Counted({f"t{i}": torch.zeros(1 << 20, device=DEVICE) for i in range(int(mib) // 4)})
    dcp, times = time_dcp(state.tensors, cached=False), []
    worker.track("state", state, SAME)
    worker.restore()
    while len(times) < 3 + 7:
        worker.fence()
        for tensor in state.tensors.values():
            tensor += 1
        saves, (seconds, _) = state.saves, timed(worker.step)
        if state.saves > saves + 1:  # One is for the step's record.
            # Once, one element of the tensor that is copied last is wrong until the fence.
            early = tensor[1 << 19 :][: int(len(times) == 6)]
            early += 0.5
            time.sleep(int(mib) / 1000)  # The forward and backward pass.
            times.append(seconds + timed(worker.fence)[0])
            early -= 0.5
        time.sleep(0.01)
    report(blocked=statistics.median(times[3:]), dcp=dcp)


if __name__ == "__main__":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    if CUDA:
        torch.cuda.set_device(DEVICE)
    else:
        torch.set_num_threads(1)
    worker = supervise.Worker()
    globals()[sys.argv[2]](worker, *sys.argv[3:])
    sys.exit(worker.finish())
