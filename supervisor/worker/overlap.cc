#include "supervisor/worker/overlap.h"

#include <fmt/format.h>
#include <unistd.h>

#include <condition_variable>
#include <thread>

#include "checkpoint/io/thread_pool.h"
#include "checkpoint/slot/async_copy.h"

namespace supervise::supervisor {
namespace {

// A smaller payload is copied so quickly that a thread and the checksums would gain nothing.
constexpr std::uint64_t min_overlapped_bytes = 4 << 20;

std::string describe(const std::vector<std::string>& changed) {
  if (changed.size() == 1) return changed.front() + " changed before the fence";
  return fmt::format("{} and {} more changed before the fence", changed.front(), changed.size() - 1);
}

}  // namespace

/// A snapshot whose large GPU tensors are being copied by a thread of its own.
class Overlap::PendingSnapshot {
 public:
  PendingSnapshot(std::shared_ptr<checkpoint::Slot> slot, checkpoint::Capture capture,
                  std::unique_ptr<checkpoint::AsyncCopy> async)
      : slot_(std::move(slot)), async_(std::move(async)), capture_(std::move(capture)) {}

  /// `since` is when training began to wait for this snapshot.
  void start(from_rank::Taken taken, Time since, const Report& report) {
    const std::scoped_lock lock(mutex_);
    thread_ = start_thread([this, taken = std::move(taken), &report] { run(taken, report); });
    checkpoint::send_to_another_core(thread_);
    blocked_ = Clock::now() - since;
  }

  void wait_until_copied() {
    std::unique_lock lock(mutex_);
    if (!waiting_since_) waiting_since_ = Clock::now();
    on_copied_.wait(lock, [this] { return copied_; });
    // The update may replace the tensors, so drop our references and let their memory be freed. In Python that takes
    // the GIL, so it must happen after the mutex is released.
    const auto references = std::exchange(capture_, std::nullopt);
    lock.unlock();
  }

  [[nodiscard]] bool reported() const { return reported_; }

  /// Returns the labels of the values that changed during the copy.
  std::vector<std::string> join() {
    thread_.join();
    return std::move(changed_);
  }

 private:
  void run(from_rank::Taken taken, const Report& report) {
    try {
      async_->copy();
    } catch (const std::exception& error) {
      // The supervisor asks for a plain snapshot next, which throws the same GPU error on the training thread.
      taken.problem = {Trouble::changed, error.what()};
    }
    taken.blocked += release_trainer();
    if (!taken.problem) changed_ = async_->changed();
    if (!changed_.empty()) taken.problem = {Trouble::changed, describe(changed_)};
    if (!taken.problem) slot_->end_fill();
    report(taken, taken.problem ? nullptr : slot_.get());
    slot_.reset();
    reported_ = true;
  }

  /// Ends any wait at the fence, and returns how long training has waited in all.
  Duration release_trainer() {
    const std::scoped_lock lock(mutex_);
    copied_ = true;
    on_copied_.notify_all();
    return blocked_ + (waiting_since_ ? Clock::now() - *waiting_since_ : Duration{});
  }

  // Only the thread uses these while it runs.
  std::shared_ptr<checkpoint::Slot> slot_;
  std::unique_ptr<checkpoint::AsyncCopy> async_;
  std::vector<std::string> changed_;

  // The mutex guards these.
  std::mutex mutex_;
  std::condition_variable on_copied_;
  std::optional<checkpoint::Capture> capture_;  ///< It keeps the trainer's tensors alive during the copy.
  bool copied_ = false;
  Duration blocked_{};                 ///< How long fill() took.
  std::optional<Time> waiting_since_;  ///< When the trainer reached the fence.

  std::atomic<bool> reported_{false};
  std::thread thread_;
};

void Overlap::fill(std::shared_ptr<checkpoint::Slot> slot, checkpoint::Capture capture, const to_rank::Take& order,
                   Duration blocked) {
  const Time start = Clock::now();
  from_rank::Taken taken{.sequence = order.snapshot.id.sequence, .blocked = blocked, .busy = core_use_.busy()};
  const bool overlap = order.may_overlap && fenced_last_step_ && capture.slot_bytes() >= min_overlapped_bytes;
  auto async = overlap ? checkpoint::AsyncCopy::create(capture, always_copy_inline_) : nullptr;
  slot->begin_fill(capture, order.snapshot, async.get());
  core_use_.restart();
  if (!async || async->empty()) {
    slot->end_fill();
    taken.blocked += Clock::now() - start;
    return report_(taken, slot.get());
  }
  auto pending = std::make_shared<PendingSnapshot>(std::move(slot), std::move(capture), std::move(async));
  pending->start(taken, start, report_);
  const std::scoped_lock lock(mutex_);
  pending_ = std::move(pending);
  pending_pid_ = ::getpid();
}

void Overlap::fence() {
  fenced_.store(true, std::memory_order_relaxed);
  // The first comparison saves a system call in every step that has no pending snapshot.
  if (pending_pid_ == 0 || pending_pid_ != ::getpid()) return;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<PendingSnapshot> pending = pending_;
  lock.unlock();
  if (pending) pending->wait_until_copied();
}

void Overlap::settle_if_reported() {
  if (pending_->reported()) wait_until_reported();
}

void Overlap::wait_until_reported() {
  if (pending_pid_ != ::getpid()) return;
  pending_->wait_until_copied();
  for (std::string& label : pending_->join()) always_copy_inline_.insert(std::move(label));
  const std::scoped_lock lock(mutex_);
  pending_.reset();
  pending_pid_ = 0;
}

}  // namespace supervise::supervisor
