"""The check of `./dev lint` on which folder includes which, and the coordinator's purity."""

import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest

violations = runpy.run_path(str(Path(__file__).parents[2] / ".ci/layers.py"))["violations"]
SOUND = {
    "checkpoint/include/supervise/state.h": "#include <vector>",
    "checkpoint/include/supervise/torch.h": '#include <torch/types.h>\n#include "supervise/state.h"',
    "checkpoint/io/file.h": "#include <fcntl.h>",
    "supervisor/base/system.h": '#include "checkpoint/io/file.h"',
    "supervisor/agent/processes/pool.h": '#include "supervisor/base/system.h"',
    "supervisor/agent/node.h": '#include "supervisor/agent/processes/pool.h"',
    "supervisor/coordinator/run.h": '#include "supervisor/base/system.h"',
    "examples/train.cc": "#include <torch/torch.h>",
}


def test_a_sound_tree_passes():
    assert list(violations(SOUND)) == []


@pytest.mark.parametrize(
    ("path", "header", "complaint"),
    [
        ("policies/a.cc", '"supervise/state.h"', "policies/ may not use checkpoint/"),
        ("checkpoint/io/a.cc", '"../../supervisor/base/system.h"', "checkpoint/ may not use supervisor/"),
        ("supervisor/base/a.cc", '"supervisor/agent/node.h"', "depend on each other"),
        ("supervisor/coordinator/a.cc", '"supervisor/agent/node.h"', "only through orders and reports"),
        ("supervisor/agent/processes/a.cc", '"supervisor/coordinator/run.h"', "only through orders and reports"),
        ("supervisor/include/supervise/a.h", "<fmt/format.h>", "a public header"),
        ("checkpoint/include/supervise/a.h", '"checkpoint/io/file.h"', "a public header"),
        ("supervisor/agent/processes/a.cc", '"supervise/torch.h"', "only checkpoint/include/supervise/torch"),
        ("checkpoint/io/a.cc", "<hdf5.h>", "only checkpoint/hdf5/"),
    ],
)
def test_a_wrong_include_is_named_with_its_line(path, header, complaint):
    (found,) = violations(SOUND | {path: f"\n#include {header}\n"})
    assert complaint in found
    assert f"{path}:2:" in found


def test_the_coordinator_calls_no_clock_socket_file_or_process():
    library = Path(os.environ["SUPERVISE_BUILD_DIR"]) / "supervisor/coordinator/libsupervise_coordinator.a"
    listing = subprocess.run(
        ["nm", "--undefined-only", "--demangle", library], check=True, capture_output=True, text=True
    )
    called = set(re.findall(r" U (.+)", listing.stdout))
    assert any("policies::diagnose" in name for name in called)
    # Of the C library, only what works on memory, strings and numbers.
    of_c = {name for name in called if re.fullmatch(r"[a-z]\w*", name)}
    assert {
        name for name in of_c if not re.fullmatch(r"mem\w+|str\w+|malloc|free|l?l?round|sqrt|sigabbrev_np", name)
    } == set()
    impure = r"clock::now|filebuf|std::thread|filesystem::(?!(__cxx11::)?path)|\b(Journal|RunDirectory)::"
    assert {name for name in called if re.match(rf"[^(]*({impure})", name)} == set()
