#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor {

std::filesystem::path log_file(const std::filesystem::path& attempt_folder, int rank);

/// One rank's output on disk. So that a flood cannot fill the disk, a full log becomes NAME.1, replacing the last one.
/// Errors lose output and nothing else.
class RankLog {
 public:
  explicit RankLog(std::filesystem::path path);

  void write(std::string_view data);

 private:
  void open();

  std::filesystem::path path_;
  std::uint64_t size_ = 0;
  Descriptor file_;
};

}  // namespace supervise::supervisor
