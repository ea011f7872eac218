// The files that make up a checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/io/descriptor.h"
#include "supervisor/protocol/save_record.h"

namespace supervise::supervisor {

/// Only so many files of a checkpoint folder are checked.
constexpr std::size_t max_checked_files = 20'000;

struct FileInfo {
  std::filesystem::path path;
  bool is_regular = false;
  std::uint64_t size = 0;
  FileTime modified = 0;  ///< Never later than `changed`, since an archive can carry dates from the future.
  FileTime changed = 0;   ///< When the file was last written, renamed or linked, which nobody can set.
  std::optional<FileTime> created;
  bool times_equal = false;  ///< It was last read just when it was last written, as `touch` leaves a file.
};

/// It follows links. Nothing if there is no such file.
std::optional<FileInfo> inspect(const std::filesystem::path& path);
/// The regular files in a folder and below it, or the file itself, sorted by path.
std::vector<FileInfo> files_in(const std::filesystem::path& path);
FileTime file_time_now();

/// Reads parts of a file, and leaves its access time alone where that is allowed.
class FileReader {
 public:
  explicit FileReader(const std::filesystem::path& path);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Both give less where the file ends, or cannot be read.
  [[nodiscard]] std::string read(std::uint64_t from, std::uint64_t count) const;
  [[nodiscard]] std::string tail(std::uint64_t count) const;

 private:
  Descriptor file_;
  std::uint64_t size_ = 0;
};

/// Tells one checkpoint's content from another's by the sizes and the ends of its files, whatever their place and time.
std::string digest_of(const std::vector<FileInfo>& files);

}  // namespace supervise::supervisor
