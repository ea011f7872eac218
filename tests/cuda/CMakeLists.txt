# Stand-ins for NVIDIA's drivers, under the names by which the product loads the real ones.
foreach(library cuda nvidia-ml)
  string(REPLACE "-" "_" name fake_${library})
  add_library(${name} SHARED ${name}.cc)
  supervise_defaults(${name})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${library} SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
endforeach()

supervise_test(cuda_test SOURCES cuda_test.cc LIBRARIES checkpoint_testing fake_cuda)
supervise_test(step_recorder_test SOURCES step_recorder_test.cc LIBRARIES supervise::worker fake_cuda)

add_executable(cuda_trainer cuda_trainer.cc)
supervise_defaults(cuda_trainer)
target_link_libraries(cuda_trainer PRIVATE supervise::worker fake_cuda)
