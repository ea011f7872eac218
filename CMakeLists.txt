cmake_minimum_required(VERSION 3.25)

include(supervisor/cli/package/requirements.cmake)
supervise_find_compiler()
if(supervise_missing_message)
  message(FATAL_ERROR "${supervise_missing_message}")
endif()
project(supervise VERSION 0.1.0 LANGUAGES C CXX DESCRIPTION "A fault-tolerant training launcher")

option(SUPERVISE_BUILD_TESTS "Build the tests, where GoogleTest is installed" ${PROJECT_IS_TOP_LEVEL})
option(SUPERVISE_BUILD_EXAMPLES "Build the examples, where LibTorch is installed" ${PROJECT_IS_TOP_LEVEL})
option(SUPERVISE_INSTALL "Add the rules for cmake --install and CPack" ${PROJECT_IS_TOP_LEVEL})
option(SUPERVISE_UNITY "Compile the sources of each target as one, which halves a full build" ON)
option(SUPERVISE_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# A whole target is one batch, so adding a file never moves others into a batch where their names clash.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# So that ccache can share the objects between checkouts.
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)

supervise_find_requirements()
if(supervise_missing_message)
  message(FATAL_ERROR "${supervise_missing_message}")
endif()

# Gives one of our targets the language level, the warnings, and internal headers by their path from the root.
function(supervise_defaults target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE ${supervise_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers
                                           $<$<BOOL:${SUPERVISE_WERROR}>:-Werror>)
  # GCC 12 reports overlaps and uninitialised reads inside std::string and std::optional that cannot happen.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    target_compile_options(${target} PRIVATE -Wno-restrict -Wno-maybe-uninitialized)
  endif()
endfunction()

# Adds the static library supervise::<name>, whose public headers are in <folder>/include/.
function(supervise_library name folder)
  add_library(supervise_${name} STATIC ${ARGN})
  add_library(supervise::${name} ALIAS supervise_${name})
  supervise_defaults(supervise_${name})
  target_include_directories(supervise_${name} PUBLIC $<BUILD_INTERFACE:${folder}/include>)
  # What runs inside a trainer must not need a shared fmt, which would need a newer C++ runtime than the trainer's.
  if(name MATCHES "^(checkpoint|names|base|protocol|run_dir|worker)$")
    target_link_libraries(supervise_${name} PRIVATE fmt::fmt-header-only)
  else()
    target_link_libraries(supervise_${name} PRIVATE fmt::fmt)
  endif()
  set_target_properties(supervise_${name} PROPERTIES UNITY_BUILD ${SUPERVISE_UNITY})
  set_property(GLOBAL APPEND PROPERTY SUPERVISE_LIBRARIES ${name})
endfunction()

add_subdirectory(checkpoint)
add_subdirectory(policies)
add_subdirectory(supervisor)

if(SUPERVISE_BUILD_EXAMPLES)
  # LibTorch looks for kineto as a library of its own, and warns, although it is built in.
  set(kineto_LIBRARY torch)
  find_package(Torch QUIET)
  if(Torch_FOUND)
    add_subdirectory(examples)
  else()
    message(STATUS "LibTorch was not found: the examples are left out")
  endif()
endif()

if(SUPERVISE_BUILD_TESTS)
  find_package(GTest CONFIG QUIET)
  if(GTest_FOUND)
    enable_testing()
    add_subdirectory(tests)
  else()
    message(STATUS "GoogleTest was not found: the tests are left out")
  endif()
endif()
