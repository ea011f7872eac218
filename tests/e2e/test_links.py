"""Every link between the README and the pages of docs/ leads somewhere."""

import re

import pytest
from pages import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    """The file and the anchor of each link within the repository."""
    found = re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose(path))
    return [((path.parent / file).resolve() if file else path, anchor) for file, anchor in found]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_link_and_anchor_resolves(path):
    assert [file for file, _ in links(path) if not file.exists()] == []
    assert [f"{file.name}#{anchor}" for file, anchor in links(path) if anchor and anchor not in anchors(file)] == []


def test_the_readme_leads_to_every_page():
    assert {path.resolve() for path in PAGES[1:]} <= {file for file, _ in links(PAGES[0])}
