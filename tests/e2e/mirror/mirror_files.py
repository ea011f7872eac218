"""Reads and damages a mirror in a folder, as docs/format.md describes it."""

import contextlib
import json

from harness import wait_for


def settled(read):
    """A live owner may delete a file between our listing and our reading."""

    def try_it():
        with contextlib.suppress(FileNotFoundError):
            return [read()]

    return wait_for(try_it)[0]


def newest_index(mirror):
    return settled(lambda: json.loads(max(mirror.glob("*.index")).read_text().splitlines()[0]))


def journal_pieces(mirror):
    return settled(lambda: [(mirror / piece["object"]).read_bytes() for piece in newest_index(mirror)["journal"]])


def mirrored_steps(mirror):
    return [each["snapshot"]["step"] for each in newest_index(mirror)["checkpoints"]]


def contents(mirror):
    return {path.name: path.read_bytes() for path in mirror.iterdir()}


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
