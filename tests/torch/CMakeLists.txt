supervise_test(torch_test SOURCES torch_state_test.cc LIBRARIES supervise::checkpoint torch)

add_executable(loader_trainer loader_trainer.cc)
supervise_defaults(loader_trainer)
target_compile_options(loader_trainer PRIVATE -O0)
target_link_libraries(loader_trainer PRIVATE supervise::worker torch)
