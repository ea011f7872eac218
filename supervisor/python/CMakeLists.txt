# The Python package. native/ binds the C++ Worker, and supervise/ adds what knows of PyTorch and its frameworks. hook/
# is no part of the package: it is the start-up code that the agent gives to any Python rank under --standby.

# pip needs the module; any other build leaves it out where it cannot be made.
if(SKBUILD)
  set(need REQUIRED)
else()
  set(need QUIET)
endif()
find_package(Python 3.12 ${need} COMPONENTS Interpreter Development.Module Development.SABIModule)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 2.4 CONFIG ${need})
endif()
if(NOT nanobind_FOUND)
  message(STATUS "Python 3.12 or later with nanobind was not found: the Python module is left out")
  return()
endif()

nanobind_add_module(supervise_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  native/errors.cc
  native/load.cc
  native/module.cc
  native/state.cc)
supervise_defaults(supervise_python)
target_link_libraries(supervise_python PRIVATE supervise::worker fmt::fmt)
target_compile_definitions(supervise_python PRIVATE SUPERVISE_VERSION="${PROJECT_VERSION}")
# Only the entry point is exported, so nothing of ours can clash with what else the trainer loads.
target_link_options(supervise_python PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
option(SUPERVISE_PORTABLE_MODULE "Link libstdc++ into the Python module, for machines that have an older one" OFF)
if(SUPERVISE_PORTABLE_MODULE)
  target_link_options(supervise_python PRIVATE -static-libstdc++)
endif()

# The build tree's package is the sources, by links, with the module and the command beside them.
set(package ${PROJECT_BINARY_DIR}/python/supervise)
set_target_properties(supervise_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/supervise ${package}/bin/supervise SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS supervise/*.py* supervise/py.typed supervise/_[a-z]*)
foreach(entry IN LISTS entries)
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  # A source install keeps using the libraries that it was built against, wherever they are.
  set_target_properties(supervise_python supervise PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS supervise_python LIBRARY DESTINATION supervise COMPONENT python)
  install(TARGETS supervise RUNTIME DESTINATION supervise/bin COMPONENT python)
endif()
