# --mirror keeps a copy of the run in a folder or a bucket, and brings it back to a machine that lacks it.
#
# The head node has a Client (client.h), which forks one process for all the work (service.h). So a store that hangs can
# stall neither the event loop nor the supervisor's exit. That process:
#
#   1. Compares the run directory with the mirror, and becomes the mirror's owner (takeover.h).
#   2. Downloads the run if the mirror is ahead (restore.h). Only then does the head node open the run.
#   3. Whenever the journal grows, or the trainer saves (trainer_checkpoints.h), uploads what is new (uploader.h).
#
# A mirror is a flat set of objects (object_store.h), none of which is ever overwritten. An index (index.h) lists the
# files that belong together, and is written after them. repository.h explains how two owners stay out of each other's
# way, and docs/format.md gives the layout.
supervise_folder(mirror
  USES agent scheduler
  LINKS nlohmann_json::nlohmann_json PkgConfig::RE2)
