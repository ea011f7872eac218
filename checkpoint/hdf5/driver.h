// A virtual file driver that sends HDF5's output to a File.
//
// HDF5 cannot recover from an I/O error: a file whose close has failed can crash the process later. So the driver never
// reports one to it. HDF5's metadata stays in memory until the file is closed, and an error in writing data is kept and
// thrown once HDF5 has returned.
#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <vector>

#include "checkpoint/hdf5/library.h"
#include "checkpoint/io/buffer.h"
#include "checkpoint/io/file_system.h"

namespace supervise::checkpoint::hdf5 {

/// The file as HDF5 sees it.
class Image {
 public:
  explicit Image(File& file) : file_(file) {}

  /// Makes a file access property list use this image, which must outlive the HDF5 file.
  void attach(hid_t access);

  void write_data(std::uint64_t address, Bytes data) noexcept;
  void write_metadata(std::uint64_t address, Bytes data);
  void read_metadata(std::uint64_t address, std::span<std::byte> into) const;

  /// Where the latest data went. Throws the first error that writing any has met.
  [[nodiscard]] std::uint64_t latest_address() const;
  /// Writes the metadata, once HDF5 has closed the file.
  void flush();

  std::uint64_t end = 0;  ///< Of the space that HDF5 has allocated.

 private:
  using Extents = std::map<std::uint64_t, std::vector<std::byte>>;

  [[nodiscard]] Extents::const_iterator first_reaching(std::uint64_t address) const;
  void forget(std::uint64_t begin, std::uint64_t stop);

  File& file_;
  Extents metadata_;
  std::uint64_t latest_address_ = 0;
  std::exception_ptr error_;
};

}  // namespace supervise::checkpoint::hdf5
