# Moves a trainer's state between its own memory, slots and files. It knows nothing of supervisors.
#
# state/ describes the tracked values and loads them back. slot/ copies them into shared memory, with cuda/ for those on
# a GPU. store/ turns slots into checkpoints, whose chunks codec/ compresses and hdf5/ wraps. All file access goes
# through io/file_system.h, where tests can fail any call. export/ writes other formats. Start at store/store.h.
supervise_library(checkpoint ${CMAKE_CURRENT_SOURCE_DIR}
  codec/chunk_codec.cc
  codec/frame.cc
  codec/hash.cc
  codec/kernels.cc
  codec/wire.cc
  cuda/cuda.cc
  cuda/driver.cc
  cuda/side_stream.cc
  export/export.cc
  export/safetensors.cc
  hdf5/driver.cc
  hdf5/hdf5_file.cc
  hdf5/library.cc
  hdf5/symbols.cc
  io/file_system.cc
  io/posix.cc
  io/thread_pool.cc
  slot/async_copy.cc
  slot/slot.cc
  slot/slot_snapshot.cc
  slot/step_record.cc
  state/box.cc
  state/box_reader.cc
  state/capture.cc
  state/catalog.cc
  state/contents.cc
  state/dtype.cc
  state/finite.cc
  state/load.cc
  state/paths.cc
  state/planner.cc
  state/rank_payload.cc
  state/shard_index.cc
  state/strided.cc
  state/upload.cc
  state/whole_tensors.cc
  store/base.cc
  store/chunk_reader.cc
  store/commit.cc
  store/data_writer.cc
  store/file_check.cc
  store/folder.cc
  store/manifest.cc
  store/manifest_index.cc
  store/retention.cc
  store/store.cc)
# Highway includes this file once for each instruction set, and xxHash is inlined into the other.
set_property(SOURCE codec/kernels.cc codec/hash.cc PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(supervise_checkpoint PRIVATE codec/hash_avx2.cc)
  set_source_files_properties(codec/hash_avx2.cc PROPERTIES COMPILE_OPTIONS "-mavx2;-O3")
endif()
target_link_libraries(supervise_checkpoint
  PRIVATE PkgConfig::hwy PkgConfig::xxhash zstd_archive Threads::Threads ${CMAKE_DL_LIBS})

# HDF5 is loaded on first use, by its soname. See hdf5/symbols.h.
set(hdf5_library ${hdf5_LINK_LIBRARIES})
list(FILTER hdf5_library INCLUDE REGEX "/libhdf5[^/]*$")
list(GET hdf5_library 0 hdf5_library)
file(REAL_PATH ${hdf5_library} hdf5_library)
if(NOT hdf5_library MATCHES "^(.*)/(libhdf5[^/]*[.]so([.][0-9]+)?)[^/]*$")
  message(FATAL_ERROR "HDF5 must be a shared library, but pkg-config found ${hdf5_library}")
endif()
set(SUPERVISE_HDF5_LIBRARY ${CMAKE_MATCH_1}/${CMAKE_MATCH_2} CACHE INTERNAL "")
set_property(SOURCE hdf5/symbols.cc PROPERTY COMPILE_DEFINITIONS SUPERVISE_HDF5_LIBRARY="${SUPERVISE_HDF5_LIBRARY}")
target_include_directories(supervise_checkpoint SYSTEM PRIVATE ${hdf5_INCLUDE_DIRS})
