target_sources(supervise_supervisor PRIVATE
  node.cc
  rank_server.cc
  vetting.cc
  writer_process.cc)
