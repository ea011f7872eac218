"""Runs inside the user's own interpreter, from 3.8 on, with nothing but its standard library."""

from __future__ import annotations

import os
import sys

from .libraries import Libraries
from .link import Link
from .preloader import Preloader
from .recorder import Recorder
from .store import wait_for_store_before_calling


def start(setting: str) -> None:
    """Returns when the script may run. A standby that is never released does not return."""
    role, socket, supervisor, package = setting.split(" ")
    if os.getppid() != int(supervisor):
        return  # A wrapper started this process. The hook acts only in the supervisor's own child.
    try:
        link = Link(int(socket))
        libraries = Libraries(package)
        if role == "standby":
            Preloader(link, libraries).serve()
            if os.environ.get("RANK", "0") != "0":
                wait_for_store_before_calling()
        else:
            link.send("hello", str(len(sys.argv) - 1))
        Recorder(link, libraries).install()
    except BaseException:
        # `site` would report the error and go on to the script.
        if role == "standby":
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        raise
