"""Follows a guide as its reader would: saves its files, types its commands, and compares what they print.

A block whose first comment is a file's name is that file. A `console` block holds commands after `$ `, and some lines
of their output, in order. Figures may differ, a line that ends in `...` goes on, and `^C` is typed at that point.
A `text` block with no name is only a quotation.
"""

import os
import re
import signal

from pages import ROOT

FIGURE = r"-?\b[0-9a-f]{12,}\b|-?\d[\d.]*(?:e-?\d+)?(?: min \d+)?(?: (?:[KMG]iB|ms|s|min)\b)?"


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def save_files(folder, page):
    for language, text in blocks(page):
        if name := re.match(r"(?:#!.*\n)?(?:#|//) (\w+\.\w+)\n", text):
            (folder / name[1]).write_text(text)
        else:
            assert language in ("console", "text"), f"nothing would run this block of {page}:\n{text}"


def wording(line):
    """The line without what differs from run to run."""
    line = re.sub(FIGURE, "#", re.sub(r"^\S+Z (?=supervise:)", "", line.rstrip()))
    return re.sub(r"(# \w+?)s\b", r"\1", re.sub(r"\bfrom (memory|disk)\b", "from #", line))


def find(shown, output):
    """The real line for each shown one, as far as they are there."""
    real, found = iter(output.splitlines()), []
    for line in map(wording, shown):
        start, goes_on = line.removesuffix("..."), line.endswith("...")
        matches = (one for one in real if (wording(one).startswith(start) if goes_on else wording(one) == line))
        if (match := next(matches, None)) is None:
            break
        found.append(match)
    return found


def type_command(box, command, shown):
    job = box.start("bash", "-c", f"exec 2>&1\n{command}", start_new_session=True)
    if interrupts := "^C" in shown:
        before = shown[: shown.index("^C")]
        job.until(lambda: len(find(before, job.out)) == len(before))
        os.killpg(job.pid, signal.SIGINT)
        shown.remove("^C")
    job.ends(130 if interrupts else 0)
    print(f"$ {command}\n{job.out}")
    found = find(shown, job.out)
    assert len(found) == len(shown), f"`{command}` did not print: {shown[len(found)]}"
    return zip(shown, found, strict=True)


def follow(box, page, files_from=()):
    for source in files_from or [page]:
        save_files(box.path, source)
    transcript = "".join(text for language, text in blocks(page) if language == "console")
    results = {}
    for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcript, re.MULTILINE):
        for shown, real in type_command(box, command, output.splitlines()):
            # Where the page shows the same weights twice, that is its claim.
            assert not shown.startswith("weights ") or results.setdefault(shown, real) == real
