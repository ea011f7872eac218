# libsupervise_c, the Worker behind the C interface of supervise/worker_c.h. It is loaded into other people's processes,
# whose C++ runtime may be older than ours. So it has its own, and exports nothing but that interface.
add_library(supervise_c SHARED checkpoint.cc errors.cc rescue.cc sampler.cc save_job.cc state.cc worker.cc)
add_library(supervise::c ALIAS supervise_c)
set_target_properties(supervise_c PROPERTIES
  EXPORT_NAME c SOVERSION 1 UNITY_BUILD ${SUPERVISE_UNITY} LIBRARY_OUTPUT_DIRECTORY ${supervise_BINARY_DIR}/lib
  INSTALL_RPATH_USE_LINK_PATH ON LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
supervise_defaults(supervise_c)
# Its users need not be written in C++20.
set_property(TARGET supervise_c PROPERTY INTERFACE_COMPILE_FEATURES)
target_include_directories(supervise_c INTERFACE $<BUILD_INTERFACE:${supervise_SOURCE_DIR}/supervisor/include>)
target_compile_definitions(supervise_c PRIVATE SUPERVISE_VERSION="${supervise_VERSION}")
target_link_libraries(supervise_c PRIVATE supervise::worker fmt::fmt-header-only)
target_link_options(supervise_c PRIVATE
  -static-libstdc++ LINKER:--as-needed,--gc-sections,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
