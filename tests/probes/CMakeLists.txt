supervise_test(probes_test
  SOURCES climb_test.cc kernel_memory_test.cc memory_guard_test.cc memory_pressure_test.cc process_memory_test.cc process_table_test.cc
  LIBRARIES supervise::memory)
