target_sources(supervise_worker PRIVATE
  fence.cc
  history.cc
  journal.cc
  remedy_record.cc
  run_directory.cc
  save_record.cc)
