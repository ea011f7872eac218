target_sources(supervise_worker PRIVATE
  descriptor_limit.cc
  redactor.cc
  replace_file.cc
  secret_shapes.cc
  system.cc
  units.cc
  wall_time.cc)
