# The Python side, which works in any CPython from 3.8 on and needs none to be built.
#
# supervise/ is the package: the Worker library (worker/c/) through ctypes, and what knows of PyTorch and its
# frameworks. hook/ is the start-up code that the agent gives to every Python process of a job. It is compiled into the
# command (agent/hook/), and tells the interpreter where the package is, so nothing is installed in the trainer's Python.

# The build tree's package is the sources, by links, with the library and the command beside them.
set(library libsupervise_c.so.1)
set(package ${PROJECT_BINARY_DIR}/python/supervise)
file(REMOVE_RECURSE ${package})
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin/supervise ${package}/bin/supervise SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib/${library} ${package}/${library} SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS supervise/*.py supervise/py.typed supervise/_[a-z]*)
foreach(entry IN LISTS entries)
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()
add_library(supervise_path_guard MODULE path_guard.c)
target_compile_options(supervise_path_guard PRIVATE -Wall -Wextra $<$<BOOL:${SUPERVISE_WERROR}>:-Werror>)
target_link_options(supervise_path_guard PRIVATE -fno-sanitize=all)
set_target_properties(supervise_path_guard PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib/libsupervise_path_guard.so ${package}/libsupervise_path_guard.so SYMBOLIC)
add_dependencies(supervise supervise_c supervise_path_guard)

if(SKBUILD)
  # A source install keeps using the libraries that it was built against, wherever they are.
  set_target_properties(supervise PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS supervise_c supervise_path_guard LIBRARY DESTINATION supervise COMPONENT python NAMELINK_SKIP)
  install(TARGETS supervise RUNTIME DESTINATION supervise/bin COMPONENT python)
  install(FILES ../include/supervise/worker_c.h DESTINATION supervise/include/supervise COMPONENT python)
elseif(SUPERVISE_INSTALL)
  include(GNUInstallDirs)
  # agent/hook/package.cc looks for it here.
  set(installed lib/supervise/python/supervise)
  install(DIRECTORY supervise/ DESTINATION ${installed} PATTERN __pycache__ EXCLUDE PATTERN __main__.py EXCLUDE)
  install(TARGETS supervise_path_guard LIBRARY DESTINATION ${installed})
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_PREFIX}/${installed} ${CMAKE_INSTALL_FULL_LIBDIR}/${library})
  file(CREATE_LINK ${to_library} ${CMAKE_CURRENT_BINARY_DIR}/${library} SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${library} DESTINATION ${installed})
endif()
