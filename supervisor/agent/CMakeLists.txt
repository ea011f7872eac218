target_sources(supervise_supervisor PRIVATE
  node.cc
  node_pool.cc
  rank_server.cc
  vetting.cc
  writer_process.cc)
