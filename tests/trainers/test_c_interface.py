"""The example of the C interface, built by the system's compiler against pip's LibTorch 1.8 and its old string ABI."""

import os
import signal
import subprocess
from pathlib import Path

from conftest import install
from harness import BUILD, weights

ROOT = Path(__file__).parents[2]


def test_a_trainer_from_another_toolchain_links_a_worker_and_survives_a_kill(box):
    (torch,) = install("jerex").glob("lib/python3.8/site-packages/torch")
    flags = ["-std=c++17", "-D_GLIBCXX_USE_CXX11_ABI=0", f"-I{torch}/include", f"-I{ROOT}/supervisor/include"]
    for folder, libraries in {BUILD / "lib": ["-lsupervise_c"], torch / "lib": ["-ltorch_cpu", "-lc10"]}.items():
        flags += [f"-L{folder}", f"-Wl,-rpath,{folder}", *libraries]
    compiler = ["/usr/bin/g++", ROOT / "examples/c_interface.cc", *flags, "-o", box.path / "train"]
    subprocess.run(compiler, check=True, env={"PATH": "/usr/bin:/bin"})

    calm = box.supervise("--", "./train", 20000).ends()
    job = box.supervise("--fresh", "-n", 1, "--checkpoint-every", 100, "--", "./train", 20000)
    job.until_printed("earlier run")
    job.until(box.saved_step)
    os.kill(job.rank(0), signal.SIGKILL)
    assert weights(job.ends().out) == weights(calm.out)
    assert box.events("restored")[-1]["step"] > 0
