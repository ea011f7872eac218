# The run directory, and what can be known from it. RunDirectory takes ownership with a lock (run_lock.h) and an owner folder
# (owner_folder.h), which stops an earlier owner from writing. The owner appends each event to the Journal, and a History is
# the sum of those events, built alike by a live coordinator and by any later reader.
#
# history.h, stages.h and restore_plan.h are pure, so the coordinator may use them.
supervise_folder(run_dir
  USES protocol
  LINKS nlohmann_json::nlohmann_json)
