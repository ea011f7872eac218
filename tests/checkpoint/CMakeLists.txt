# Also for the tests of other parts: a file system that fails on demand, and state to save.
add_library(checkpoint_testing STATIC faulty_file_system.cc model.cc sample.cc)
supervise_defaults(checkpoint_testing)
target_link_libraries(checkpoint_testing PUBLIC supervise::checkpoint)

find_package(rapidcheck REQUIRED)
supervise_test(checkpoint_test
  SOURCES codec_test.cc damage_test.cc fault_test.cc many_ranks_test.cc on_demand_test.cc shards_test.cc slot_test.cc
          state_test.cc store_test.cc
  LIBRARIES checkpoint_testing rapidcheck)

supervise_test(faulty_encoder_test SOURCES faulty_encoder_test.cc LIBRARIES checkpoint_testing)
target_link_options(faulty_encoder_test PRIVATE LINKER:--wrap=ZSTD_compress2)

add_executable(checkpoint_sample write_sample.cc)
supervise_defaults(checkpoint_sample)
target_link_libraries(checkpoint_sample PRIVATE checkpoint_testing)
