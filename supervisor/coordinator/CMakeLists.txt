target_sources(supervise_supervisor PRIVATE
  attempt.cc
  committer.cc
  growth_watch.cc
  hang_watch.cc
  knob_set.cc
  narration.cc
  node_map.cc
  post_mortem.cc
  restorer.cc
  run_loop.cc
  run_loop_verdict.cc
  schedule.cc
  slot_table.cc
  snapshots.cc
  workers.cc
  writer_queue.cc)
