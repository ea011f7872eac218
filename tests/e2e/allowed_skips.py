"""A pytest plugin: when the variable CI is set, a skip fails unless its reason is listed here.

So a missing module or browser, or a program that CMake left out of the build, cannot make tests vanish unnoticed.
"""

import os
import re

import pytest
from harness import BUILD

ON_ANY_TOOLCHAIN = [
    # What the kernel or the processor does not offer.
    "it needs namespaces",
    "mounting a small file system needs a user namespace",
    "this kernel cannot watch for writes",
    "it names system calls by number",
    # What runs only on request.
    "set SUPERVISE_TEST_GPT2",
]
ABSENT_BY_DESIGN = {
    "conda": ["a .deb needs a build against Debian's packages"],
    # Debian 12 has no PyTorch 2 for Python.
    "debian": ["No module named '(torch|transformers|lightning)'"],
}


def fail_unless_allowed(report):
    if "CI" in os.environ and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not any(re.search(allowed, reason) for allowed in ON_ANY_TOOLCHAIN + ABSENT_BY_DESIGN.get(BUILD.name, [])):
            report.outcome = "failed"
            report.longrepr = f"{reason}\nUnder CI, only the reasons in tests/e2e/allowed_skips.py may skip a test."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_unless_allowed((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_unless_allowed((yield))
