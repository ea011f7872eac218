// This folder writes HDF5 files, so that users can open a checkpoint with h5py. We never read through HDF5.
//
// Chunks arrive already compressed, and are stored with direct chunk writes. A file driver of our own (driver.h) sends
// the library's output to a File, and notes the address of each chunk for the manifest. The library is loaded on first
// use (symbols.h), and called under one lock (library.h).
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "checkpoint/io/buffer.h"
#include "checkpoint/io/file_system.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {

/// Writes a new HDF5 file, and tells where in it the bytes went, so that reading them back needs no HDF5.
/// Any thread may call, one at a time. Without close() the file is unusable.
class Hdf5File {
 public:
  /// `datasets` is roughly how many it will hold.
  Hdf5File(File& file, const SnapshotInfo& info, std::size_t datasets);
  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;
  ~Hdf5File();

  // Each returns the address of the bytes. A value's parts must come together and in order, all in the same way.

  /// Stores a part as it is, in a contiguous dataset.
  std::uint64_t write_plain(const Catalog& catalog, const Part& part, Bytes bytes);
  /// Stores the result of encode_chunk(), in a dataset with the shuffle and zstd filters.
  std::uint64_t write_encoded(const Catalog& catalog, const Part& part, Bytes frame);
  /// Stores the pieces of an incremental file, in an opaque dataset that h5py users cannot mistake for a tensor.
  std::uint64_t write_opaque(Bytes bytes);

  /// Adds the values that have no parts: empty ones, and tied ones as links.
  void write_partless(const Contents& contents);

  /// Completes the file, but does not sync it.
  void close();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace supervise::checkpoint
