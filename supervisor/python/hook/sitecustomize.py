"""Every Python of a job imports this as it starts, and runs its script by itself once this returns.

It only arranges for _supervise_hook to be called if the script imports a training framework, since most Python
processes are no trainers and must not be slowed. A standby is an ordinary `python script.py` that has paused here.
Every version of Python must be able to read this file, so that it removes our traces even where the rest cannot work.
"""

import os
import sys

archive = os.path.dirname(__file__)
standby = os.environ.pop("SUPERVISE_STANDBY", "")
usable = sys.hexversion >= 0x03080000

try:
    if usable and standby:
        from _supervise_standby import start
    if usable and "SUPERVISE_HOOK" in os.environ:
        __import__("_supervise_hook")
except BaseException:
    if standby.startswith("standby"):
        os._exit(1)
    usable = False

# The variable keeps the archive, for the processes that this one starts.
sys.path[:] = [folder for folder in sys.path if folder != archive]
for name in [name for name in sys.modules if name.startswith("_supervise_standby")]:
    del sys.modules[name]

ours = sys.modules.pop("sitecustomize")
try:
    # The one that this has hidden. If there is none, `site` expects the ImportError.
    __import__("sitecustomize")
except BaseException:
    sys.modules["sitecustomize"] = ours  # For the importer to remove, which before Python 3.10 must find it.
    raise
finally:
    if usable and standby:
        start(standby)
