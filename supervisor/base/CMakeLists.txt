target_sources(supervise_worker PRIVATE
  redactor.cc
  system.cc
  wall_time.cc)
