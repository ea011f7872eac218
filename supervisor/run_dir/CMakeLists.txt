target_sources(supervise_worker PRIVATE
  fence.cc
  history.cc
  journal.cc
  own_files.cc
  remedy_record.cc
  run_directory.cc
  run_lock.cc
  save_record.cc)
