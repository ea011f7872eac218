#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "checkpoint/slot/slot.h"
#include "supervisor/protocol/worker_messages.h"
#include "supervisor/worker/core_use.h"

namespace supervise::supervisor {

/// Fills a rank's slots, and hides the copying behind the next forward and backward pass where that pays.
/// The training thread makes every call, but any thread may call fence().
class Overlap {
 public:
  /// Gets the outcome, and the slot if it is good. It may be called on another thread.
  using Report = std::function<void(const from_rank::Taken&, const checkpoint::Slot*)>;

  Overlap(int ranks, Report report) : core_use_(ranks), report_(std::move(report)) {}
  Overlap(const Overlap&) = delete;
  Overlap& operator=(const Overlap&) = delete;
  /// Completes a snapshot under way: an exception in the next step should not cost it.
  ~Overlap() { settle(); }

  /// Call settle() first. `blocked` is what the snapshot has cost so far. Throws what Slot::fill() does.
  void fill(std::shared_ptr<checkpoint::Slot> slot, checkpoint::Capture capture, const to_rank::Take& order,
            Duration blocked);
  /// Waits until no copy reads the trainer's memory.
  void fence();
  /// Waits until every snapshot has been reported.
  void settle();
  /// A snapshot may overlap only if the step before it had a fence.
  void on_step() {
    fenced_last_step_ = fenced_.load(std::memory_order_relaxed);
    fenced_.store(false, std::memory_order_relaxed);
    if (flying_) reap();
  }

  [[nodiscard]] CoreUse& core_use() { return core_use_; }

 private:
  class Flight;

  bool pays(const checkpoint::Capture& capture, double spare_cores);
  void reap();

  CoreUse core_use_;
  Report report_;
  std::atomic<bool> fenced_{false};
  bool fenced_last_step_ = false;
  std::set<std::string> restless_;  ///< The values that have been seen to change before the fence.
  int rest_ = 0;                    ///< So many snapshots do not overlap, since the last one gained nothing by it.

  std::atomic<pid_t> flying_{0};  ///< The process whose thread has a Flight, if there is one.
  std::mutex mutex_;
  std::shared_ptr<Flight> flight_;
};

}  // namespace supervise::supervisor
