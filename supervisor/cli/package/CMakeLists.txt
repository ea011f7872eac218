# What `cmake --install` and CPack deliver: the command, the libraries with their CMake package, and the manual.
#
# dependencies.cmake lists the third-party libraries once, for this build and for the installed package, and
# requirements.cmake reports those that a build lacks. The man page and the shell completions are made at build time:
# manual.cc asks the command line's parser for the options of each subcommand, and fills them into the templates
# supervise.*.in. See docs/install.md.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Building this target is enough for a complete installation.
add_custom_target(supervise_docs ALL)
add_dependencies(supervise_docs supervise)
# A cross build cannot run the program that it has built, except in an emulator.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_executable(supervise_manual manual.cc)
  supervise_defaults(supervise_manual)
  target_compile_options(supervise_manual PRIVATE -O0)
  target_link_libraries(supervise_manual PRIVATE supervise_arguments)
  set_target_properties(supervise_manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  set(manual supervise.1 supervise.bash supervise.zsh supervise.fish)
  list(TRANSFORM manual APPEND .in OUTPUT_VARIABLE templates)
  add_custom_command(OUTPUT ${manual} COMMAND supervise_manual ${CMAKE_CURRENT_SOURCE_DIR}
                     DEPENDS supervise_manual ${templates} VERBATIM)
  target_sources(supervise_docs PRIVATE ${manual})
  set(to_get_manual "build the target supervise_docs to get them")
else()
  set(to_get_manual "a cross build needs CMAKE_CROSSCOMPILING_EMULATOR to make them")
endif()

set(made ${CMAKE_CURRENT_BINARY_DIR})
set(data ${CMAKE_INSTALL_DATADIR})
install(FILES ${made}/supervise.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 OPTIONAL)
install(FILES ${made}/supervise.bash DESTINATION ${data}/bash-completion/completions RENAME supervise OPTIONAL)
install(FILES ${made}/supervise.zsh DESTINATION ${data}/zsh/site-functions RENAME _supervise OPTIONAL)
install(FILES ${made}/supervise.fish DESTINATION ${data}/fish/vendor_completions.d OPTIONAL)
install(CODE "if(NOT EXISTS [[${made}/supervise.1]])
  message(STATUS [[The man page and the completions are left out: ${to_get_manual}]])
endif()")
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
# With all that the pages link to.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE PATTERN .supervise EXCLUDE)
install(FILES dependencies.cmake DESTINATION ${CMAKE_INSTALL_DOCDIR}/supervisor/cli/package)

get_property(libraries GLOBAL PROPERTY SUPERVISE_LIBRARIES)
list(REMOVE_ITEM libraries drill report)
foreach(name IN LISTS libraries)
  set_target_properties(supervise_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()
list(TRANSFORM libraries PREPEND supervise_)
# The command keeps using the libraries that it was built against, wherever they are.
set_target_properties(supervise PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS supervise ${libraries} EXPORT supervise INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS supervise_c EXPORT supervise_c INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(folder checkpoint policies supervisor)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder}/include/ TYPE INCLUDE)
endforeach()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/supervise)
write_basic_package_version_file(supervise-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT supervise NAMESPACE supervise:: FILE supervise-targets.cmake DESTINATION ${package})
install(EXPORT supervise_c NAMESPACE supervise:: FILE supervise-c-targets.cmake DESTINATION ${package})
configure_file(supervise-config.cmake.in supervise-config.cmake @ONLY)
install(FILES dependencies.cmake ${made}/supervise-config.cmake ${made}/supervise-config-version.cmake DESTINATION ${package})

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR TGZ)
# A .deb can depend only on other Debian packages.
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS AND zstd_PREFIX STREQUAL "/usr")
  list(APPEND CPACK_GENERATOR DEB)
  # dpkg-shlibdeps cannot see a library that is loaded on first use.
  execute_process(COMMAND dpkg-query --search ${SUPERVISE_HDF5_LIBRARY} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" CPACK_DEBIAN_PACKAGE_DEPENDS "${owner}")
endif()
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME supervise-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT supervise CACHE STRING "The Maintainer field of the .deb")
set(CPACK_PACKAGE_DESCRIPTION "It owns the ranks and their checkpoints. When a rank dies, it says why,
adapts the job, and resumes from the last good step.")
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/cpack.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# It has a /usr/bin/supervise of its own.
set(CPACK_DEBIAN_PACKAGE_CONFLICTS daemontools)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
list(JOIN supervise_debian_packages ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
