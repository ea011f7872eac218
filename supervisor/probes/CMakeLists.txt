target_sources(supervise_supervisor PRIVATE
  descendants.cc
  gpu_memory.cc
  kernel_memory.cc
  pool_watch.cc
  process_memory.cc
  process_table.cc
  stack_symbols.cc)
