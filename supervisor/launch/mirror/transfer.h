// Moves files to and from an ObjectStore, and checks every byte on the way.
#pragma once

#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>

#include "checkpoint/io/descriptor.h"
#include "supervisor/launch/mirror/index.h"
#include "supervisor/launch/mirror/object_store.h"

namespace supervise::supervisor::mirror {

/// A local file was deleted or rewritten after it had been chosen. That is no fault: the caller should look again.
class Changed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A local file that is to be uploaded. Once it is open, it may be deleted or replaced without harm.
class Source {
 public:
  /// It stands for `file.size` bytes of `path`, from `offset` on.
  Source(File file, std::filesystem::path path, std::uint64_t offset = 0)
      : file_(std::move(file)), path_(std::move(path)), offset_(offset) {}

  // These throw Changed and std::system_error.
  void open();
  /// Reads from a nameless copy in `folder` instead, if there is ample room. It is for a file that is rewritten in
  /// place faster than it can be uploaded.
  void copy_into(const std::filesystem::path& folder);
  /// Returns the file with its hash and its object.
  File upload(ObjectStore& store, const std::string& object);

  [[nodiscard]] const File& file() const { return file_; }

 private:
  void require_unchanged() const;

  File file_;
  std::filesystem::path path_;
  std::uint64_t offset_;
  Descriptor descriptor_;
  bool is_copy_ = false;
};

/// Writes the file to `path`, durably, unless it is there already. Returns false if the mirror's copy is missing or
/// damaged, and throws for any other trouble.
[[nodiscard]] bool download(ObjectStore& store, const Listing& listing, const File& file,
                            const std::filesystem::path& path);
/// Whether `path` is a regular file with exactly these bytes. Throws std::system_error.
[[nodiscard]] bool has_contents(const std::filesystem::path& path, const File& file, const OnProgress& on_progress);

/// Calls `work` with each number below `count`, a few at a time. The first exception ends it, and is thrown on.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

/// Whether the mirror has the file's object, at the file's size.
bool is_listed(const Listing& listing, const File& file);

}  // namespace supervise::supervisor::mirror
