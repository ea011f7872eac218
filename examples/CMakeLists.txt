find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CLI11 REQUIRED)

add_library(example_common STATIC common/flags.cc common/peers.cc)
supervise_defaults(example_common)
target_link_libraries(example_common PRIVATE Boost::headers CLI11::CLI11 Threads::Threads)

foreach(example biencoder char_lm embedded span_tagger)
  add_executable(${example} ${example}.cc)
  supervise_defaults(${example})
  target_link_libraries(${example} PRIVATE example_common supervise::worker torch)
endforeach()
target_link_libraries(embedded PRIVATE supervise::supervisor)
add_executable(c_interface c_interface.cc)
supervise_defaults(c_interface)
target_link_libraries(c_interface PRIVATE supervise::c torch)

# The arithmetic is all inside LibTorch, so optimising these would only lengthen the build.
foreach(target example_common biencoder c_interface char_lm embedded span_tagger)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
