#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <mutex>

#include "checkpoint/state/contents.h"

namespace supervise::checkpoint {

/// Keeps the disk busy during a load, by announcing the parts that are due a little before they are read. The kernel's
/// own read-ahead guesses poorly when several threads and ranks read different places in one file.
///
/// It only counts bytes, so reading the parts in another order than expected does no harm. Any thread may call it.
class ReadAhead {
 public:
  explicit ReadAhead(const Contents& contents) : contents_(contents) {}

  void expect(const Part& part) {
    const std::scoped_lock lock(mutex_);
    due_.push_back(part);
  }

  /// Drops what was expected and has not been read.
  void forget() {
    const std::scoped_lock lock(mutex_);
    due_.clear();
    ahead_ = 0;
  }

  /// Call it before each read.
  void advance(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    for (ahead_ -= std::min<std::uint64_t>(ahead_, bytes); ahead_ < window && !due_.empty(); due_.pop_front()) {
      contents_.will_read(due_.front());
      ahead_ += due_.front().size;
    }
  }

 private:
  static constexpr std::uint64_t window = 32 << 20;

  const Contents& contents_;
  std::mutex mutex_;
  std::deque<Part> due_;
  std::uint64_t ahead_ = 0;  ///< The bytes that have been announced and not yet read.
};

}  // namespace supervise::checkpoint
