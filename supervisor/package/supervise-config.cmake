# find_package(supervise) gives supervise::worker, ::supervisor, ::checkpoint and ::policies, and the command as
# supervise::supervise.
cmake_policy(VERSION 3.25)
include(CMakeFindDependencyMacro)

macro(supervise_needs_package debian)
  find_dependency(${ARGN})
endmacro()

macro(supervise_needs_module debian name module)
  if(NOT TARGET PkgConfig::${name})
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT TARGET PkgConfig::${name})
    set(supervise_NOT_FOUND_MESSAGE "supervise needs ${module}, which pkg-config cannot find. Debian has it in ${debian}.")
    return()
  endif()
endmacro()

unset(supervise_NOT_FOUND_MESSAGE)
include("${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake")
if(supervise_NOT_FOUND_MESSAGE)
  set(supervise_FOUND FALSE)
  return()
endif()
include("${CMAKE_CURRENT_LIST_DIR}/supervise-targets.cmake")
