target_sources(supervise_supervisor PRIVATE
  entry.cc
  owner.cc)
