"""Reads checkpoints without our code: by docs/format.md alone, with h5py, and as exports."""

import ctypes
import io
import json
import math
import os
import subprocess
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401 (it registers the zstd filter)
import numpy as np
import pytest
import safetensors

FIXTURE = Path(__file__).parents[1] / "fixtures/checkpoints-v1"
SHARDS = FIXTURE.with_name("shards-v1") / "checkpoints"
# The name, bytes an element, and what h5py reads it as.
DTYPES = [
    ("bool", 1, "?"),
    *((name, np.dtype(name).itemsize, name) for bits in (8, 16, 32, 64) for name in (f"uint{bits}", f"int{bits}")),
    *((f"float8_{name}", 1, "u1") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
    ("float16", 2, "f2"),
    ("bfloat16", 2, "f4"),
    ("float32", 4, "f4"),
    ("float64", 8, "f8"),
    ("complex32", 4, [("r", "f2"), ("i", "f2")]),
    ("complex64", 8, "c8"),
    ("complex128", 16, "c16"),
]


# A second reader.


class Hash(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


XXH3 = ctypes.CFUNCTYPE(Hash, ctypes.c_char_p, ctypes.c_size_t)(("XXH3_128bits", ctypes.CDLL("libxxhash.so.0")))
ZSTD = ctypes.CFUNCTYPE(ctypes.c_size_t, *[ctypes.c_char_p, ctypes.c_size_t] * 2)(
    ("ZSTD_decompress", ctypes.CDLL("libzstd.so.1"))
)


def xxh3(data):
    result = XXH3(data, len(data))
    return (result.high << 64 | result.low).to_bytes(16, "big")


class Fields(io.BytesIO):
    def number(self):
        (byte,) = self.read(1)
        return byte if byte < 128 else byte - 128 + (self.number() << 7)

    def numbers(self, count):
        return [self.number() for _ in range(count)]

    def list(self):
        return tuple(self.numbers(self.number()))

    def text(self):
        return self.read(self.number())


def escape(name):
    text = name.decode(errors="surrogateescape")
    plain = lambda c: c not in "%/" and c >= " " and not "\x7f" <= c <= "\x9f" and not "\udc80" <= c <= "\udcff"  # noqa: E731
    coded = lambda c: "".join(f"%{byte:02X}" for byte in c.encode(errors="surrogateescape"))  # noqa: E731
    return "%2E" if text == "." else "".join(c if plain(c) else coded(c) for c in text)


def decode(frame, chunk_bytes, width, size):
    planes = ctypes.create_string_buffer(chunk_bytes)
    assert ZSTD(planes, chunk_bytes, frame, len(frame)) == chunk_bytes
    return np.frombuffer(planes, "u1").reshape(width, -1).T.tobytes()[:size]


def read_chunk(fields, files, chunk_bytes, width, size):
    coding, data = fields.number(), None
    for _ in range(2 if coding == 2 else 1):
        file, address, length = fields.numbers(3)
        piece = files[file][address : address + length]
        piece = decode(piece, chunk_bytes, width, size) if coding else piece
        if data is not None:
            base, zigzag = (np.frombuffer(each, f"<u{min(width, 8)}") for each in (data, piece))
            piece = (base + ((zigzag >> 1) ^ -(zigzag & 1))).tobytes()
        assert xxh3(piece) == fields.read(16)
        data = piece
    return data, coding


def read_checkpoint(manifest):
    """Returns {path: (shape, bytes)}, and the chunk codings that it met."""
    content = manifest.read_bytes()
    assert xxh3(content[:-16]) == content[-16:]
    fields = Fields(content[:-16])
    assert (fields.read(8), fields.number()) == (b"SUPVCKPT", 1)
    features = [fields.text() for _ in range(fields.number())]
    attempt, sequence, _step, _ranks, _raw_bytes, _full, _turn = fields.numbers(7)
    assert manifest.stem == f"{attempt:06}-{sequence:06}"
    files = []
    for _ in range(fields.number()):
        files.append(data := (manifest.parent / fields.text().decode()).read_bytes())
        assert len(data) == fields.number()
        assert xxh3(b"".join(xxh3(data[at : at + 2**20]) for at in range(0, len(data), 2**20))) == fields.read(16)
    tracked = [escape(fields.text()) for _ in range(fields.number())]
    catalog = []
    for _ in range(fields.number()):
        group, name = tracked[fields.number()], escape(fields.text())
        _kind, scope, _values, rank, _position, dtype = fields.numbers(6)
        path = (f"ranks/{rank}/" if scope else "") + ("%72anks" if group == "ranks" else group) + f"/{name}"
        entry = DTYPES[dtype][1], fields.list(), *fields.numbers(3)
        if scope == 3:
            _whole, offset = fields.list(), fields.list()
            path += "/@" + ",".join(map(str, offset))
        catalog.append((path, *entry))
    # The first release refuses any feature, so a run with no shards must name none.
    assert features == [b"shards"] * any("/@" in path for path, *_ in catalog)
    values, codings = {}, set()
    for path, width, shape, slab_bytes, chunk_bytes, tied in catalog:
        data = values[catalog[tied - 1][0]][1] if tied else b""
        while len(data) < width * math.prod(shape):
            size = min(chunk_bytes, slab_bytes - len(data) % slab_bytes)
            chunk, coding = read_chunk(fields, files, chunk_bytes, width, size)
            data += chunk
            codings.add(coding)
        values[path] = (shape, data)
    return values, codings


# What tests/checkpoint/sample.cc saves.


def scramble(size, seed):
    x = (np.arange(size, dtype="u8") + 1 + seed) * 0x9E3779B97F4A7C15
    return ((x ^ x >> 32) * 0x9E3779B97F4A7C15 >> 58).astype("u1")


def sample(step):
    values = {}
    for code, (name, width, _) in enumerate(DTYPES):
        data = scramble(624, code)
        data[::width] = (data[::width] + step * (np.arange(0, 624, width) % 3)) & (0x3F if code else 1)
        values[f"model/{name}"] = ((3, 208 // width), data)
    values["model/fresh"] = values["model/tied"] = ((200,), scramble(800, 1000 * step))
    values["model/empty"] = ((4, 0), scramble(0, 0))
    values["model/0-d"] = ((), scramble(8, 0))
    values["model/40-d"] = ((1,) * 40, scramble(2, 0))
    for name in ("a%2Fb", "%2E", "..", "50%25", 'größe "q"\\', "nul%00%0A%FF"):
        values[f"model/{name}"] = ((2,), scramble(2, 0))
    wide = np.zeros(3 * 131073, "f4")
    wide[::1000] = np.arange(0, wide.size, 1000)
    wide[-1] = step
    values["model/wide"] = ((3, 131073), wide)
    values["%72anks/step"] = ((), np.int64(-step))
    for rank in range(2):
        values[f"ranks/{rank}/%72anks/loss"] = ((), np.float64(0.5 + rank))
        values[f"ranks/{rank}/%72anks/generator"] = ((6,), np.frombuffer(b"rank %d" % rank, "u1"))
    return {path: (shape, data.tobytes()) for path, (shape, data) in values.items()}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    run = tmp_path_factory.mktemp("format")
    program = Path(os.environ["SUPERVISE_BUILD_DIR"]) / "tests/bin/checkpoint_sample"
    result = subprocess.run([program, run, run / "out.h5", run / "out.safetensors"], check=True, capture_output=True)
    assert result.stderr == b""
    return run


@pytest.fixture(params=["written", "stored"])
def checkpoints(request, written):
    return (written if request.param == "written" else FIXTURE) / "checkpoints"


def datasets_in(*paths):
    found = {}
    for path in paths:
        file = h5py.File(path)
        file.visit_links(lambda name, file=file: found.update({name: file[name]}))
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}


def assert_hdf5_holds(datasets, expected):
    for name, _, dtype in DTYPES:
        assert datasets[f"model/{name}"].dtype == np.dtype(dtype)
        if name.startswith(("float8", "bfloat16")):
            assert datasets[f"model/{name}"].attrs["dtype"] == name.encode()
    found = {name: (dataset.shape, dataset[...].tobytes()) for name, dataset in datasets.items()}
    shape, bfloat16 = expected["model/bfloat16"]
    as_float32 = (np.frombuffer(bfloat16, "u2").astype("u4") << 16).tobytes()
    assert found == expected | {"model/bfloat16": (shape, as_float32), "model/40-d": ((1,), expected["model/40-d"][1])}


@pytest.mark.parametrize("step", [1, 2, 3, 4])
def test_a_reader_written_from_the_docs_finds_every_value(checkpoints, step):
    values, codings = read_checkpoint(checkpoints / f"000001-{step:06}.manifest")
    assert values == sample(step)
    assert codings == ({0, 1} if step <= 2 else {0, 1, 2})


@pytest.mark.parametrize("step", [1, 2])
def test_h5py_reads_a_full_checkpoint(checkpoints, step):
    datasets = datasets_in(*checkpoints.glob(f"000001-{step:06}*.h5"))
    assert_hdf5_holds(datasets, sample(step))
    assert datasets["model/wide"].file.attrs["step"] == step


def sharded(step):
    """In the fixture, three ranks hold this tensor by rows, by columns, and each all of it."""
    return np.arange(800, dtype="f4").reshape(4, 200) + step


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_reader_written_from_the_docs_puts_shards_together(step):
    values, _ = read_checkpoint(SHARDS / f"{step:06}-000001.manifest")
    for name, count in (("rows", 2), ("tied", 2), ("columns", 3), ("replicas", 1)):
        whole = np.zeros((4, 200), "f4")
        shards = {path: value for path, value in values.items() if f"/state/{name}/@" in path}
        for path, (shape, data) in shards.items():
            row, column = map(int, path.partition("@")[2].split(","))
            whole[row : row + shape[0], column : column + shape[1]] += np.frombuffer(data, "f4").reshape(shape)
        assert (len(shards), whole.tolist()) == (count, sharded(step).tolist())


def test_the_index_locates_each_ranks_part_of_a_manifest():
    content = (SHARDS / "000003-000001.manifest").read_bytes()
    start = len(content) - 24 - int.from_bytes(content[-24:-16], "little")
    assert xxh3(content[start:-40]) == content[-40:-24]
    index = Fields(content[start:-40])
    assert (index.read(8), *index.numbers(2)) == (b"SUPVINDX", 1, 0)
    values_at = index.number()
    assert index.read(16) == xxh3(content[:values_at])
    ranks = [(*index.numbers(3), index.read(16)) for _ in range(index.number())]
    chunks_at = values_at + sum(value_bytes for _, value_bytes, *_ in ranks)
    for _, value_bytes, chunk_bytes, digest in ranks:
        assert digest == xxh3(content[values_at:][:value_bytes] + content[chunks_at:][:chunk_bytes])
        values_at, chunks_at = values_at + value_bytes, chunks_at + chunk_bytes
    assert (len(ranks), chunks_at) == (3, start)
    tilings = [
        [(index.number(), index.list(), index.list()) for _ in range(index.number())] for _ in range(index.number())
    ]
    tensors = [
        (index.number(), index.text(), *index.numbers(2), index.list(), index.number()) for _ in range(index.number())
    ]
    whole, tiling = next(one[-2:] for one in tensors if one[1] == b"rows")
    assert (whole, tilings[tiling]) == ((4, 200), [(0, (0, 0), (2, 200)), (1, (2, 0), (2, 200))])


def test_the_stored_shards_are_read_by_h5py_and_by_load_and_exported_whole(box):
    assert (h5py.File(SHARDS / "000001-000001.h5")["ranks/1/state/rows/@2,0"][...] == sharded(1)[2:]).all()
    box.tool("verify", SHARDS.parent)
    box.tool("export", SHARDS.parent, "out.h5")
    assert (h5py.File(box.path / "out.h5")["state/columns"][...] == sharded(3)).all()
    state = pytest.importorskip("supervise").load(SHARDS.parent)
    assert [one.tolist() for one in state["state"].values()] == [sharded(3).tolist()] * 4
    assert {key: one["momentum_buffer"].tolist() for key, one in state["optimizer"]["state"].items()} == {
        0: [3, 3],
        1: [6, 6],
    }


def test_an_incremental_file_does_not_look_like_values(checkpoints):
    datasets = datasets_in(*checkpoints.glob("*.incremental.h5"))
    assert datasets
    assert all(name.startswith("supervise-increment/") and each.dtype.kind == "V" for name, each in datasets.items())


def test_an_exported_hdf5_file_needs_no_plugin(written):
    datasets = datasets_in(written / "out.h5")
    assert all(dataset.id.get_create_plist().get_nfilters() == 0 for dataset in datasets.values())
    assert_hdf5_holds(datasets, sample(4))


def test_safetensors_reads_an_export(written):
    content = (written / "out.safetensors").read_bytes()
    found = {name: (tuple(each["shape"]), bytes(each["data"])) for name, each in safetensors.deserialize(content)}
    expected = sample(4)
    for name in ("model/complex32", "model/complex128"):
        expected[name] = ((*expected[name][0], 2), expected[name][1])
    assert found == expected
    assert json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["step"] == "4"


def test_pytorch_loads_an_export(written):
    tensors = pytest.importorskip("safetensors.torch").load_file(written / "out.safetensors")
    assert tensors.keys() == sample(4).keys()
    for name in ("bool", "uint16", "int64", "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "complex64"):
        assert str(tensors[f"model/{name}"].dtype) == f"torch.{name}"
    assert tensors["model/wide"][-1, -1] == 4
