# The tests build outside/ as a project of its own. Compiling it here too keeps it under the warnings and the linter.
add_library(outside_trainer OBJECT outside/train.cc)
supervise_defaults(outside_trainer)
target_link_libraries(outside_trainer PRIVATE supervise::supervisor)
