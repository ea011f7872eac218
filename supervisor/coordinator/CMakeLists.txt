# Every decision of a run, for all nodes. Nothing here touches a clock, socket, file or process: reports come in with
# the time, and orders go out through the Outbox.
#
# Start at coordinator.h, the life of a run. For each start of the pool it makes an Attempt, which decides when the pool
# must die. Once a Worker joins, the attempt's LinkedMode brings all ranks to one restore point (restorer.h) and has
# them take snapshots (snapshots.h). The Committer takes those to the disk through the nodes' Writers, and lasts across
# attempts. When an attempt has failed, failure.h turns its evidence into a diagnosis and a decision. Elasticity
# chooses the nodes of each attempt.
supervise_folder(coordinator
  USES run_dir policies)
