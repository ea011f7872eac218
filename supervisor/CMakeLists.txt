add_subdirectory(wrap)

# What a rank links. The supervisor shares its protocol and run directory.
supervise_library(worker)
target_link_libraries(supervise_worker
  PUBLIC supervise::checkpoint supervise::names
  PRIVATE nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

supervise_library(supervisor)
target_link_libraries(supervise_supervisor
  PUBLIC supervise::worker supervise::policies
  PRIVATE supervise_wrap Boost::headers PkgConfig::sodium spdlog::spdlog)
# Boost.Process was header-only until 1.86. Its pidfds need Linux 5.3, and we reap children ourselves anyway.
if(Boost_VERSION VERSION_GREATER_EQUAL 1.86)
  target_link_libraries(supervise_supervisor PRIVATE Boost::process)
else()
  target_compile_definitions(supervise_supervisor PRIVATE BOOST_PROCESS_USE_STD_FS)
endif()
set_property(SOURCE pool/spawn.cc PROPERTY COMPILE_DEFINITIONS BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN)

foreach(folder async base cli cluster drill host loop node observe output pool probes protocol report run_dir scheduler standby worker writer)
  add_subdirectory(${folder})
endforeach()

add_executable(supervise::supervise ALIAS supervise)
# The dependencies name some eighty libraries that nothing calls, and loading them would double the time to start.
target_link_options(supervise PRIVATE LINKER:--as-needed,--gc-sections)

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(python)
endif()
if(SUPERVISE_INSTALL AND NOT SKBUILD)
  add_subdirectory(package)
endif()
