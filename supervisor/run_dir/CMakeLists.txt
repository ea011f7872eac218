target_sources(supervise_worker PRIVATE
  fence.cc
  history.cc
  journal.cc
  run_directory.cc)
