#include "supervisor/agent/output/rank_log.h"

#include <fcntl.h>

#include <cstdio>

#include "supervisor/base/system.h"

namespace supervise::supervisor {

std::filesystem::path log_file(const std::filesystem::path& attempt_folder, int rank) {
  return attempt_folder / ("rank-" + std::to_string(rank) + ".log");
}

RankLog::RankLog(std::filesystem::path path) : path_(std::move(path)) { open(); }

void RankLog::open() {
  file_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  size_ = 0;
}

void RankLog::write(std::string_view data) {
  constexpr std::uint64_t max_size = std::uint64_t{64} << 20;
  if (size_ >= max_size) {
    std::rename(path_.c_str(), (path_.string() + ".1").c_str());
    open();
  }
  if (write_all(file_.get(), data)) size_ += data.size();
}

}  // namespace supervise::supervisor
