include(GoogleTest)

# Programs that only tests run stay off the PATH of `./dev run`.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# supervise_test(<name> SOURCES ... LIBRARIES ...) adds a GoogleTest program.
# It runs in the repository root, so it names data files by their path from there.
function(supervise_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  supervise_defaults(${name})
  # Optimising test bodies would triple their build time.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} fmt::fmt GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                       PROPERTIES TIMEOUT 600)
endfunction()

add_subdirectory(checkpoint)
add_subdirectory(bench)
add_subdirectory(coordinator)
add_subdirectory(fuzz)
add_subdirectory(cuda)
add_subdirectory(install)
add_subdirectory(layers)
add_subdirectory(policies)
add_subdirectory(probes)
add_subdirectory(supervisor)
add_subdirectory(vm)
add_subdirectory(wrap)
add_subdirectory(e2e)
add_subdirectory(docs)
if(Torch_FOUND)
  add_subdirectory(torch)
endif()
