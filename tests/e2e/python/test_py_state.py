"""What is tracked comes back the same. A Worker with no supervisor runs in the test's own process."""

import collections
import copy
import math
import random
import types
from pathlib import Path

import numpy as np
import pytest

supervise = pytest.importorskip("supervise")
torch = pytest.importorskip("torch")
nn, SAME = torch.nn, supervise.Layout.DATA_PARALLEL


def session(run_dir, body=None, **tracked):
    """Restores, then runs `body` as one more step."""
    with supervise.Worker(run_dir=run_dir) as worker:
        for name, state in tracked.items():
            worker.track(name, state, SAME)
        done = worker.restore()
        if body:
            body()
            worker.step()
            assert worker.finish() == 0
        return done


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        raw = [one.detach().resolve_conj().reshape(-1).contiguous().view(torch.uint8) for one in (got, wanted)]
        assert (got.dtype, got.shape, raw[0].tolist()) == (wanted.dtype, wanted.shape, raw[1].tolist())
    elif isinstance(wanted, np.ndarray | np.generic):
        assert (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
    elif isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    else:
        assert got == wanted if isinstance(wanted, set) else repr(got) == repr(wanted)


def test_nested_state_of_every_kind_comes_back(tmp_path):
    grid = torch.arange(24.0).reshape(2, 3, 4)
    wanted = {
        "plain": [None, True, 0, -(2**63), 3**200, 0.1, -0.0, math.nan, -math.inf, 1j, "é\0\udc80", b"\xff"],
        "containers": [(), (1, (2,)), {1, "a"}, frozenset(), bytearray(b"x"), collections.deque([1], 5), Path("a/b")],
        "mappings": [collections.OrderedDict(b=1), collections.Counter([3, 3]), collections.defaultdict(list, a=[1])],
        "keys": {1: grid, "1": grid + 1, (1, 2): None, None: 1.5, "": grid[0]},
        "keys.1": grid + 2,
        "python:structure": grid + 3,
        "views": [grid.permute(2, 0, 1), grid[:, 1, ::2], grid[:1].expand(3, 3, 4), grid[:0], (grid * 1j).conj()],
        "types": [grid.to(kind) for kind in (torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.uint16)],
        "torch": [torch.tensor(math.nan), torch.Size([2]), torch.float16, torch.device("cpu")],
        "numpy": [np.arange(6).reshape(2, 3).T[::-1], np.zeros(()), np.float64(1), np.int8(2), np.bool_(True)],
        "rare": [np.array(["ab"]), np.arange(3, dtype=">i4"), np.zeros(2, "i2,f4"), np.datetime64("2020-01-01")],
    }
    state = {"keys.1": torch.zeros(1), "gone": 1}
    session(tmp_path, lambda: (state.clear(), state.update(wanted)), state=state)
    state = {"keys.1": torch.zeros(1), "gone": 1}
    assert session(tmp_path, state=state) == 1
    assert_same(state, wanted)
    assert_same(supervise.load(tmp_path)["state"], wanted)


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (print, "of type builtin_function"),
        (np.array([None]), "array of Python objects"),
        (torch.eye(2).to_sparse(), "sparse"),
        (torch.empty(2, device="meta"), "meta device"),
        (nn.Linear(1, 1), r"needs a track\(\) of its own"),
        (collections.namedtuple("Point", "x")(1), "of type Point"),
    ],
)
def test_what_needs_pickle_is_refused_at_once_and_by_its_place(tmp_path, value, problem):
    with pytest.raises(TypeError, match=rf"state\['a'\]\[0\] cannot be saved: .*{problem}"):
        session(tmp_path, state={"a": [value]})


def test_arrays_are_filled_in_place_but_never_through_an_alias(tmp_path):
    def make():
        model, start = nn.Linear(2, 2), np.zeros(2)
        return model, {"own": start, "twin": start, "best": model.state_dict()}, torch.zeros(3)

    def change():
        state.update(own=np.ones(2), twin=np.full(2, 2.0), best={"weight": torch.full((2, 2), 9.0)})
        bare.add_(4)

    model, state, bare = make()
    session(tmp_path, change, model=model, state=state, bare=bare)
    again, state, bare = make()
    own = state["own"]
    session(tmp_path, model=again, state=state, bare=bare)
    assert_same(again.state_dict(), model.state_dict())
    assert (own.tolist(), state["twin"].tolist(), bare.tolist()) == ([1, 1], [2, 2], [4, 4, 4])


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last)
        self.norm, self.first, self.tied = nn.BatchNorm2d(2), nn.Linear(2, 2), nn.Linear(2, 2)
        self.tied.weight = self.first.weight
        self.forbidden = nn.Parameter(torch.tensor([0, -math.inf]))
        self.calls = 0

    def forward(self):
        self.calls += 1
        noise = random.random() + np.random.rand() + torch.randn(3, 2, 3, 3)
        return self.tied(self.first(self.norm(self.convolve(noise)))).square().mean() * self.calls

    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]


@pytest.mark.parametrize("kind", ["SGD", "AdamW", "fused", "NAdam", "Adagrad", "Adafactor", "ASGD"])
def test_training_resumes_to_the_bit(tmp_path, kind):
    def train(run_dir, steps, seed):
        for seeder in (random.seed, np.random.seed, torch.manual_seed):
            seeder(seed)
        model, own = Odd(), np.random.default_rng(seed)
        options = {"SGD": {"momentum": 0.9}, "fused": {"fused": True}}.get(kind, {})
        optimizer = getattr(torch.optim, kind, torch.optim.Adam)(model.parameters(), lr=0.01, **options)
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])
        scaler = torch.amp.GradScaler("cpu", growth_interval=2)

        def step():
            for _ in range(steps):
                optimizer.zero_grad()
                scaler.scale(model() * own.random()).backward()
                scaler.step(optimizer)
                scaler.update()
                scheduler.step()

        session(run_dir, step, model=model, optimizer=optimizer, scheduler=scheduler, scaler=scaler, own=own)
        return [model.state_dict(), optimizer.state_dict()["state"], scaler.get_scale()]

    train(tmp_path / "broken", 2, seed=1)
    assert_same(train(tmp_path / "broken", 3, seed=2), train(tmp_path / "whole", 5, seed=1))


def test_what_a_captured_graph_holds_of_an_optimizer_is_filled_in_place(tmp_path):
    def warmed_up():
        torch.manual_seed(0)
        model = nn.Linear(2, 2)
        groups = [{"params": [parameter]} for parameter in model.parameters()]
        optimizer = torch.optim.Adam(groups, lr=torch.tensor(0.1), betas=(torch.tensor(0.9), torch.tensor(0.99)))
        update(model, optimizer)
        return model, optimizer

    def update(model, optimizer):
        model(torch.randn(3, 2)).square().sum().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"].mul_(0.5)

    def held(optimizer):
        states, groups = list(optimizer.state.values()), optimizer.param_groups
        tensors = [tensor for state in states for tensor in state.values()]
        return [*states, *groups], tensors + [tensor for group in groups for tensor in (group["lr"], *group["betas"])]

    model, optimizer = warmed_up()
    session(tmp_path, lambda: update(model, optimizer), model=model, optimizer=optimizer)
    again, resumed = warmed_up()
    before = held(resumed)
    session(tmp_path, model=again, optimizer=resumed)
    for old, new in zip(before, held(resumed), strict=True):
        assert list(map(id, old)) == list(map(id, new))
    assert_same(before[1], held(optimizer)[1])


def test_a_nested_array_is_filled_in_place_unless_training_replaced_it(tmp_path):
    def make():
        constant = torch.zeros(2)
        return constant, {"nested": {"average": torch.zeros(2), "best": constant}}

    def change():
        state["nested"]["average"] += 1
        state["nested"]["best"] = torch.full((2,), 2.0)

    _, state = make()
    session(tmp_path, change, state=state)
    constant, state = make()
    average = state["nested"]["average"]
    session(tmp_path, state=state)
    assert state["nested"]["average"] is average
    assert (average.tolist(), state["nested"]["best"].tolist(), constant.tolist()) == ([1, 1], [2, 2], [0, 0])


class Quantised(nn.Linear):
    """Like a layer of bitsandbytes, it saves its scale under a key that it does not load."""

    def __init__(self, scale, copies):
        super().__init__(1, 1)
        self.scale, self.copies = torch.tensor(scale), copies

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "weight_scale"] = self.scale.clone() if self.copies else self.scale


def test_a_quantised_layer_gets_its_scales_back_or_is_refused(tmp_path):
    session(tmp_path, lambda: None, model=Quantised(2.0, copies=False))
    session(tmp_path, model=(model := Quantised(3.0, copies=False)))
    assert model.scale == 2
    assert session(tmp_path, model=Quantised(2.0, copies=True)) == 1
    with pytest.raises(supervise.StateMismatch, match="weight_scale differs"):
        session(tmp_path, model=Quantised(3.0, copies=True))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("present", "cuda:3"), ("grown", "cuda:2"), ("on a lost device", "cuda:1"), ("new", "cuda:1")],
)
def test_custom_state_is_created_on_its_own_device(monkeypatch, name, expected):
    """The choice alone. tests/gpu/run checks the whole on two GPUs."""
    from supervise._state import kinds, tracking

    monkeypatch.setattr(tracking, "allocate", lambda dtype, shape, device: device)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    state = kinds.tracked_parts("state", {}, SAME)[0]
    devices = {"a": "cpu", "b": "cuda:1", "present": "cuda:3"}
    state.present = {name: types.SimpleNamespace(device=torch.device(device)) for name, device in devices.items()}
    state.saved_placement = {"devices": {"present": 0, "grown": 2, "on a lost device": 7}}
    assert state.create(name, "float32", [1], "cuda") == expected


def test_optimizer_state_keeps_a_wider_type_than_its_parameter(tmp_path):
    parameter = nn.Parameter(torch.zeros(2, dtype=torch.bfloat16))
    optimizer, moment = torch.optim.SGD([parameter]), torch.full((2,), 1.001)
    session(tmp_path, lambda: optimizer.state[parameter].update(moment=moment), optimizer=optimizer)
    session(tmp_path, optimizer=optimizer)
    assert_same(optimizer.state[parameter]["moment"], moment)


def test_a_module_is_stored_under_its_plain_names_and_another_model_is_refused(box):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    session(box.run_dir, lambda: model(torch.randn(4, 2)), model=nn.DataParallel(model))
    assert_same(supervise.load(box.run_dir, only=["model"]), {"model": dict(model.state_dict())})
    box.tool("export", "run", "out.safetensors")
    exported = pytest.importorskip("safetensors.torch").load_file(box.path / "out.safetensors")
    assert {"model/0.weight", "ranks/0/model/1.running_mean"} <= exported.keys()
    with pytest.raises(supervise.StateMismatch, match=r"'0.weight' in 'model' is float32 \[3, 2\]"):
        session(box.run_dir, model=nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4)))
    with pytest.raises(supervise.StateMismatch, match=r"Missing key.*2\.weight"):
        session(box.run_dir, model=copy.deepcopy(model).append(nn.Linear(1, 1)))


def test_a_nan_weight_is_never_saved(tmp_path):
    model = nn.Linear(1, 1)
    with pytest.raises(supervise.Error, match=r"diverged.*'bias' in 'model'"):
        session(tmp_path, lambda: model.bias.data.fill_(math.nan), model=model)


def test_a_damaged_checkpoint_is_passed_over_and_load_says_what_there_is(box):
    state = {"values": torch.zeros(50_000)}
    for _ in range(2):
        session(box.run_dir, state["values"].normal_, state=state)
    first = supervise.load(box.run_dir, step=1)["state"]
    newest = box.run_dir / next(name for name in box.checkpoints()[-1]["files"] if name.endswith(".h5"))
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.chmod(0o600)
    newest.write_bytes(content)
    for options, problem in [({}, "is damaged"), ({"step": 7}, "steps 1, 2"), ({"step": 1, "only": ["x"]}, "no 'x'")]:
        with pytest.raises(supervise.Error, match=problem):
            supervise.load(box.run_dir, **options)
    with pytest.raises(supervise.Error, match="has no checkpoint"):
        supervise.load(box.path / "nowhere")
    assert session(box.run_dir, state=state) == 1
    assert_same(state, first)


def test_load_reads_the_checkpoint_of_a_cpp_trainer():
    fixture = Path(__file__).parents[2] / "fixtures/checkpoints-v1"
    state = supervise.load(fixture)
    kinds = {type(value) for values in state.values() for value in values.values()}
    assert kinds == {torch.Tensor, int, float, bytes}


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return torch.tensor([index, random.random(), np.random.rand(), torch.rand(())])


def test_a_loader_gives_the_same_batches_wherever_it_starts_and_whatever_its_workers(tmp_path):
    def take(run_dir, steps, workers):
        torch.manual_seed(steps + workers if run_dir.exists() else 0)
        with supervise.Worker(run_dir=run_dir) as worker:
            sampler = supervise.Sampler(worker, samples=10, global_batch=5, micro_batch=2, seed=3)
            updates, seen = sampler.loader(Noisy(), num_workers=workers), []
            for _ in range(worker.restore(), steps):
                seen.append([*next(updates), torch.rand(())])
                worker.step()
            worker.finish()
        return seen

    whole = take(tmp_path / "whole", 6, workers=0)
    assert_same(take(tmp_path / "broken", 3, workers=2) + take(tmp_path / "broken", 6, workers=1), whole)
    rows = torch.cat([batch for update in whole for batch, _ in update[:-1]])
    assert sorted(rows[:10, 0].tolist()) == list(range(10))
    assert len(rows[:, 1:].unique()) == 3 * len(rows)
    assert [weight for _, weight in whole[0][:-1]] == [0.4, 0.4, 0.2]
