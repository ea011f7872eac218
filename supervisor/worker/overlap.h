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

/// Fills a rank's slots, and overlaps the copying of GPU tensors with the next forward and backward pass.
///
/// fill() copies host memory and small tensors at once, and starts a thread that copies the large GPU tensors. The
/// trainer calls fence() before its next update, which waits for that thread's copy. The thread then checks that no
/// tensor changed meanwhile, and reports the snapshot as taken or as dropped.
///
/// The training thread makes every call, but any thread may call fence().
class Overlap {
 public:
  /// Receives the outcome of a snapshot, with its slot if that is valid. It may be called on another thread.
  using Report = std::function<void(const from_rank::Taken&, const checkpoint::Slot*)>;

  Overlap(int ranks, Report report) : core_use_(ranks), report_(std::move(report)) {}
  Overlap(const Overlap&) = delete;
  Overlap& operator=(const Overlap&) = delete;
  /// Completes a pending snapshot, so that an exception in the next step does not lose it.
  ~Overlap() { wait_until_reported(); }

  /// Takes a snapshot into `slot`. Call wait_until_reported() first. `blocked` is how long training has already waited
  /// for this snapshot. Throws what Slot::fill() does.
  void fill(std::shared_ptr<checkpoint::Slot> slot, checkpoint::Capture capture, const to_rank::Take& order,
            Duration blocked);
  /// Waits until no copy reads the trainer's memory.
  void fence();
  /// Waits until every snapshot has been reported.
  void wait_until_reported();
  /// Call it at the end of each step. A snapshot may overlap only if the step before it called fence().
  void on_step() {
    fenced_last_step_ = fenced_.load(std::memory_order_relaxed);
    fenced_.store(false, std::memory_order_relaxed);
    if (pending_pid_ != 0) settle_if_reported();
  }

  [[nodiscard]] CoreUse& core_use() { return core_use_; }

 private:
  class PendingSnapshot;

  void settle_if_reported();

  CoreUse core_use_;
  Report report_;
  std::atomic<bool> fenced_{false};
  bool fenced_last_step_ = false;
  std::set<std::string> always_copy_inline_;  ///< The labels of the values that have changed before a fence.

  /// The process that started pending_, or 0 if there is none. A forked child inherits pending_ without its thread.
  std::atomic<pid_t> pending_pid_{0};
  std::mutex mutex_;  ///< The training thread holds it to change pending_, and other threads to read it.
  std::shared_ptr<PendingSnapshot> pending_;
};

}  // namespace supervise::supervisor
