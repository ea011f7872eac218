# A user's project. It takes supervise from an installation or, given SUPERVISE_URL, from git.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(SUPERVISE_URL)
  include(FetchContent)
  FetchContent_Declare(supervise GIT_REPOSITORY ${SUPERVISE_URL} GIT_TAG main)
  FetchContent_MakeAvailable(supervise)
else()
  find_package(supervise 0.1 REQUIRED)
endif()

add_executable(train train.cc)
target_link_libraries(train PRIVATE supervise::worker)

add_executable(train_embedded train.cc)
target_compile_definitions(train_embedded PRIVATE EMBEDDED)
target_link_libraries(train_embedded PRIVATE supervise::supervisor)

# A trainer that reads its data with HDF5 shares the library with us.
find_package(PkgConfig REQUIRED)
pkg_check_modules(data REQUIRED IMPORTED_TARGET hdf5)
add_executable(train_hdf5 train.cc)
target_compile_definitions(train_hdf5 PRIVATE OWN_HDF5)
target_link_libraries(train_hdf5 PRIVATE supervise::worker PkgConfig::data)

file(GENERATE OUTPUT command CONTENT $<TARGET_FILE:supervise::supervise>)
