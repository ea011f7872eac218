pkg_check_modules(hdf5 REQUIRED IMPORTED_TARGET hdf5>=1.10.5)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy>=1.0)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd>=1.5.4)

supervise_library(checkpoint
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
  io/file_system.cc
  io/posix.cc
  io/thread_pool.cc
  slot/late_copy.cc
  slot/slot.cc
  slot/slot_snapshot.cc
  slot/write_watch.cc
  state/capture.cc
  state/catalog.cc
  state/contents.cc
  state/dtype.cc
  state/finite.cc
  state/load.cc
  state/paths.cc
  state/share.cc
  state/strided.cc
  store/base.cc
  store/chunk_reader.cc
  store/commit.cc
  store/data_writer.cc
  store/file_check.cc
  store/folder.cc
  store/manifest.cc
  store/retention.cc
  store/store.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(supervise_checkpoint PRIVATE codec/hash_avx2.cc)
  set_source_files_properties(codec/hash_avx2.cc PROPERTIES COMPILE_OPTIONS "-mavx2;-O3")
endif()
target_link_libraries(supervise_checkpoint
  PRIVATE PkgConfig::hdf5 PkgConfig::hwy PkgConfig::xxhash PkgConfig::zstd Threads::Threads ${CMAKE_DL_LIBS})
