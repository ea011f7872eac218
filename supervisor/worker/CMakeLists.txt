target_sources(supervise_worker PRIVATE
  core_use.cc
  crash_stack.cc
  dealing.cc
  lone_link.cc
  mailbox.cc
  overlap.cc
  rank_slots.cc
  sampler.cc
  stages.cc
  stop_signals.cc
  supervised_link.cc
  tracking_gaps.cc
  worker.cc)
