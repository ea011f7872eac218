target_sources(supervise_supervisor PRIVATE
  event_command.cc
  event_runner.cc
  log_tail.cc
  observers.cc
  prometheus.cc
  run_record.cc
  samples.cc
  standing.cc
  summary.cc
  time_spent.cc)
