target_sources(supervise_supervisor PRIVATE
  helper.cc keeper.cc
  pool.cc
  process_setup.cc
  rank_environment.cc
  spawn.cc)
