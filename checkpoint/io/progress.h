#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <utility>

namespace supervise::checkpoint {

/// Reports bytes done and bytes in all, on the calling thread. The same figures may come again, as a heartbeat.
using Progress = std::function<void(std::uint64_t, std::uint64_t)>;

/// Counts the work of any thread, and reports it on the thread that made the meter.
class Meter {
 public:
  Meter() = default;
  Meter(Progress progress, std::uint64_t total) : progress_(std::move(progress)), total_(total) {}

  void add(std::uint64_t bytes) {
    const std::uint64_t done = done_ += bytes;
    if (progress_ && std::this_thread::get_id() == owner_) progress_(std::min(done, total_), total_);
  }
  void finish() { add(total_); }

  /// Returns a meter for extra work that is not part of the total. It makes this one repeat its figures.
  [[nodiscard]] Meter keepalive() {
    return {[this](std::uint64_t, std::uint64_t) { add(0); }, 0};
  }

 private:
  Progress progress_;
  std::uint64_t total_ = 0;
  std::atomic<std::uint64_t> done_ = 0;
  std::thread::id owner_ = std::this_thread::get_id();
};

}  // namespace supervise::checkpoint
