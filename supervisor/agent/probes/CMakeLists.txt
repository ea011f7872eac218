# Measurements from /proc, cgroups and the GPU driver. Probes only measure: they decide nothing and signal no process. A
# PoolWatch samples one attempt's processes on its own thread, using process_table.h to find them, process_memory.h to
# weigh them, descendants.h to see how they die, and kernel_memory.h for the limits.
supervise_folder(probes
  USES protocol policies
  LINKS ${CMAKE_DL_LIBS})
