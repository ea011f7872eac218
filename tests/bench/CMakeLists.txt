add_executable(checkpoint_bench checkpoint_bench.cc)
supervise_defaults(checkpoint_bench)
target_link_libraries(checkpoint_bench PRIVATE checkpoint_testing PkgConfig::zstd fmt::fmt)

add_executable(worker_bench worker_bench.cc)
supervise_defaults(worker_bench)
target_link_libraries(worker_bench PRIVATE checkpoint_testing supervise::worker fmt::fmt)

add_executable(shards_bench shards_bench.cc)
supervise_defaults(shards_bench)
target_link_libraries(shards_bench PRIVATE checkpoint_testing fmt::fmt)
