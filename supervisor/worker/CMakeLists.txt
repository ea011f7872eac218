# The code that runs inside a trainer. link.h explains how it works.
supervise_folder(worker
  USES run_dir
  LINKS ${CMAKE_DL_LIBS})
