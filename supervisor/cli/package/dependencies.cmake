# All that the libraries link. The build and the installed CMake package both read this list, so a dependency that is
# added here reaches both. Each line begins with the library's package in Debian and in conda-forge.
#
#   supervise_needs_package(<debian> <conda> <find_package's arguments>)
#   supervise_needs_module(<debian> <conda> <name> <pkg-config module>), which gives the target PkgConfig::<name>

supervise_needs_package(libc6-dev gxx Threads)
supervise_needs_package(pkg-config pkg-config PkgConfig)
supervise_needs_package(libfmt-dev fmt fmt)
supervise_needs_package(libspdlog-dev spdlog spdlog)
supervise_needs_package(libtomlplusplus-dev tomlplusplus tomlplusplus)
supervise_needs_package(nlohmann-json3-dev nlohmann_json nlohmann_json)
supervise_needs_package(libboost1.81-dev libboost-devel Boost 1.81 CONFIG)
# Boost.Process was header-only until 1.86.
if(Boost_VERSION VERSION_GREATER_EQUAL 1.86)
  supervise_needs_package(libboost-process-dev libboost-devel Boost CONFIG COMPONENTS process)
endif()

supervise_needs_module(libhdf5-dev hdf5 hdf5 hdf5>=1.10.5)
supervise_needs_module(libhwy-dev libhwy hwy libhwy>=1.0)
supervise_needs_module(libre2-dev re2 RE2 re2)
supervise_needs_module(libsodium-dev libsodium sodium libsodium)
supervise_needs_module(libxxhash-dev xxhash xxhash libxxhash>=0.8)
supervise_needs_module(libyaml-cpp-dev yaml-cpp YAML yaml-cpp)
supervise_needs_module(libzstd-dev zstd zstd libzstd>=1.5.4)

# The codec uses zstd's experimental API, which may change in any release and so must never come from a shared library.
if(TARGET PkgConfig::zstd AND NOT TARGET zstd_archive)
  get_target_property(supervise_zstd PkgConfig::zstd INTERFACE_LINK_LIBRARIES)
  list(GET supervise_zstd 0 supervise_zstd)
  cmake_path(REPLACE_FILENAME supervise_zstd libzstd.a)
  if(EXISTS "${supervise_zstd}")
    add_library(zstd_archive STATIC IMPORTED)
    # Its symbols stay hidden, so that other libraries in the process never mix them with those of a shared zstd.
    set_target_properties(zstd_archive PROPERTIES
      IMPORTED_LOCATION "${supervise_zstd}"
      INTERFACE_INCLUDE_DIRECTORIES "${zstd_INCLUDE_DIRS}"
      INTERFACE_LINK_LIBRARIES Threads::Threads
      INTERFACE_LINK_OPTIONS "LINKER:--exclude-libs,libzstd.a")
  else()
    set(supervise_NOT_FOUND_MESSAGE
      "supervise needs ${supervise_zstd}. Debian has it in libzstd-dev, and conda-forge in zstd-static.")
  endif()
endif()
