"""--standby on several nodes."""

import os
import signal
import sys

from nodes import all_end
from standby.scene import Scene


def test_every_nodes_ranks_restart_warm(box, cluster):
    scene = Scene(box)
    jobs = cluster.start_all("--standby", "-n", 1, "--", sys.executable, "train.py")
    jobs[0].until(lambda: len(scene.standbys("standby (ready)")) == 2)
    os.kill(jobs[1].rank(1), signal.SIGKILL)
    for rank, job in enumerate(jobs):
        scene.job, scene.seen = job, 1
        (facts,) = scene.attempt(ranks=1)
        assert (facts["rank"], facts["early"]) == (rank, ["heavy"])
    box.go()
    all_end(jobs)
