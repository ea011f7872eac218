"""The interpreter imports this as it starts, and runs the user's script by itself once this returns.

So a standby is an ordinary `python script.py` that has paused here. Every version of Python must be able to read this
file, since it has to remove our traces even where the rest cannot work.
"""

import os
import sys

setting = os.environ.pop("SUPERVISE_STANDBY", "")
archive = os.path.dirname(__file__)
usable = setting and sys.hexversion >= 0x03080000

try:
    if usable:
        from _supervise_standby import start
except BaseException:
    if setting.startswith("standby"):
        os._exit(1)
    usable = False

sys.path[:] = [folder for folder in sys.path if folder != archive]
sys.path_importer_cache.pop(archive, None)
for name in [name for name in sys.modules if name.startswith("_supervise_standby")]:
    sys.path_importer_cache.pop(os.path.join(archive, name), None)
    del sys.modules[name]
os.close(int(os.path.basename(archive)))
others = [folder for folder in os.environ.pop("PYTHONPATH", archive).split(":") if folder != archive]
if others:
    os.environ["PYTHONPATH"] = ":".join(others)

ours = sys.modules.pop("sitecustomize")
try:
    # The one that this has hidden. If there is none, `site` expects the ImportError.
    __import__("sitecustomize")
except BaseException:
    sys.modules["sitecustomize"] = ours  # For the importer to remove, which before Python 3.10 must find it.
    raise
finally:
    if usable:
        start(setting)
