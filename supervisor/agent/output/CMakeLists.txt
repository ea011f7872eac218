target_sources(supervise_supervisor PRIVATE
  console.cc
  log.cc
  rank_log.cc
  relay.cc
  terminal.cc)
