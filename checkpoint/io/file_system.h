// This folder wraps the operating system: files, descriptors, threads and buffers. It knows nothing of checkpoints.
//
// FileSystem is the only way to the disk for checkpoints, HDF5 included, and for the journal. A test can therefore
// substitute one that fails the Nth call, or that drops unsynced writes as a power cut would. Every failure is a
// std::system_error whose message names the path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace supervise::checkpoint {

/// Several threads may read at once, also while one syncs.
class File {
 public:
  virtual ~File() = default;

  /// Reads less than asked only at the end of the file.
  virtual std::size_t read(std::uint64_t offset, std::span<std::byte> into) = 0;
  virtual void write(std::uint64_t offset, std::span<const std::byte> data) = 0;
  virtual std::uint64_t size() = 0;
  virtual void truncate(std::uint64_t size) = 0;
  virtual void sync() = 0;
};

enum class Access {
  read,
  create,  ///< For reading and writing; the file must not exist.
  update,  ///< For reading and writing; the file is created if it does not exist.
};

class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual std::unique_ptr<File> open(const std::filesystem::path& path, Access access) = 0;
  /// The names in a folder, sorted. Only ENOENT counts as an empty folder.
  virtual std::vector<std::string> list(const std::filesystem::path& folder) = 0;
  /// Succeeds if the folder exists already.
  virtual void make_folder(const std::filesystem::path& folder) = 0;
  virtual void rename(const std::filesystem::path& from, const std::filesystem::path& to) = 0;
  /// Removes a file or an empty folder. Succeeds if it is gone already.
  virtual void remove(const std::filesystem::path& path) = 0;
  virtual void sync_folder(const std::filesystem::path& folder) = 0;
};

/// Thread-safe. What it creates is private to the user.
FileSystem& real_file_system();

}  // namespace supervise::checkpoint
