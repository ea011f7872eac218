target_sources(supervise_supervisor PRIVATE
  placement.cc)
