# The code that runs inside a trainer. link.h explains how it works.
supervise_folder(worker
  USES run_dir transport
  LINKS ${CMAKE_DL_LIBS})
# GCC allows a type of an unnamed namespace in Worker::Impl only in the file that it is given.
set_property(SOURCE worker.cc PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(c)
