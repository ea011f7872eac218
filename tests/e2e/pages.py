"""The manual's pages, for the tests that hold them to the product."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / name).read_text()


def snippets(name, language):
    """Unpack the result, so that a snippet which is added must be given a test."""
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)
