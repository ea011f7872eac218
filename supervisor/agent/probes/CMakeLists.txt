target_sources(supervise_supervisor PRIVATE
  climb.cc
  descendants.cc
  gpu_memory.cc
  kernel_memory.cc
  memory_guard.cc
  pool_watch.cc
  process_memory.cc
  process_table.cc
  stack_symbols.cc)
