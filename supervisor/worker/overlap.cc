#include "supervisor/worker/overlap.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <thread>

#include "checkpoint/io/thread_pool.h"
#include "checkpoint/slot/late_copy.h"

namespace supervise::supervisor {
namespace {

constexpr std::uint64_t smallest_share = 4 << 20;
constexpr double fewest_spare_cores = 0.5;
// On the host, a guarded copy takes about this many times the work of a plain one.
constexpr int work_over_plain_copy = 4;
constexpr int snapshots_of_rest = 7;

std::string describe(const std::vector<std::string>& changed) {
  if (changed.size() == 1) return changed.front() + " changed before the fence";
  return fmt::format("{} and {} more changed before the fence", changed.front(), changed.size() - 1);
}

}  // namespace

/// One snapshot, whose large tensors a thread of its own is copying.
class Overlap::Flight {
 public:
  struct Outcome {
    std::vector<std::string> changed;
    Duration work{};
    bool paid = true;
  };

  Flight(std::shared_ptr<checkpoint::Slot> slot, checkpoint::Capture capture,
         std::unique_ptr<checkpoint::LateCopy> late)
      : slot_(std::move(slot)),
        on_host_(!capture.cuda_device()),
        capture_(std::move(capture)),
        late_(std::move(late)) {}

  /// `since` is when training began to wait for this snapshot.
  void start(from_rank::Taken taken, Time since, const Report& report) {
    const std::scoped_lock lock(mutex_);
    thread_ = start_thread([this, taken = std::move(taken), &report] { fly(taken, report); });
    checkpoint::send_to_another_core(thread_);
    waited_ = Clock::now() - since;
  }

  void fence(int peers) {
    std::unique_lock lock(mutex_);
    if (!released_ && !waiting_since_) {
      waiting_since_ = Clock::now();
      lock.unlock();
      if (checkpoint::ThreadPool pool(peers); on_host_) pool.run(pool.lanes(), [this](auto, auto) { late_->help(); });
      lock.lock();
    }
    changed_.wait(lock, [this] { return released_; });
    // An update may replace the tensors, which must then be free to go. In Python this takes the GIL, so no lock is
    // held.
    const auto owners = std::exchange(capture_, std::nullopt);
    lock.unlock();
  }

  [[nodiscard]] bool landed() const { return landed_; }

  Outcome join() {
    thread_.join();
    return std::move(outcome_);
  }

 private:
  void fly(from_rank::Taken taken, const Report& report) {
    const Time start = Clock::now();
    try {
      late_->read();
      release();
      outcome_.changed = late_->changed();
      if (!outcome_.changed.empty()) taken.problem = {Trouble::changed, describe(outcome_.changed)};
    } catch (const std::exception& error) {
      // The snapshot that makes up for this one will throw it on the training thread.
      taken.problem = {Trouble::changed, error.what()};
      release();
    }
    outcome_.work = work_of_this_thread();
    // While this thread waited for a core, it was sharing one, most likely with the trainer.
    const Duration shared = std::clamp(Clock::now() - start - outcome_.work, Duration{}, outcome_.work);
    taken.blocked += waited_ + shared;
    outcome_.paid = !on_host_ || (waited_ + shared) * work_over_plain_copy < outcome_.work;
    if (!taken.problem) slot_->end_fill();
    report(taken, taken.problem ? nullptr : slot_.get());
    slot_.reset();
    landed_ = true;
  }

  void release() {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(released_, true) && waiting_since_) waited_ += Clock::now() - *waiting_since_;
    changed_.notify_all();
  }

  std::shared_ptr<checkpoint::Slot> slot_;
  bool on_host_;
  std::optional<checkpoint::Capture> capture_;  ///< It keeps the tensors alive.
  std::unique_ptr<checkpoint::LateCopy> late_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool released_ = false;
  std::optional<Time> waiting_since_;
  Duration waited_{};

  Outcome outcome_;
  std::atomic<bool> landed_{false};
  std::thread thread_;
};

bool Overlap::pays(const checkpoint::Capture& capture, double spare_cores) {
  if (!fenced_last_step_ || capture.slot_bytes() < smallest_share) return false;
  if (capture.cuda_device()) return true;
  if (rest_ == 0) return spare_cores >= fewest_spare_cores;
  --rest_;
  return false;
}

void Overlap::fill(std::shared_ptr<checkpoint::Slot> slot, checkpoint::Capture capture, const to_rank::Take& order,
                   Duration blocked) {
  const Time start = Clock::now();
  const CoreUse::Reading use = core_use_.read();
  from_rank::Taken taken{.sequence = order.info.id.sequence, .blocked = blocked, .busy = use.busy};
  auto late =
      order.may_overlap && pays(capture, use.spare) ? checkpoint::LateCopy::create(capture, restless_) : nullptr;
  slot->begin_fill(capture, order.info, core_use_.peers(), late.get());
  core_use_.restart();
  if (!late || late->empty()) {
    slot->end_fill();
    taken.blocked += Clock::now() - start;
    return report_(taken, slot.get());
  }
  auto flight = std::make_shared<Flight>(std::move(slot), std::move(capture), std::move(late));
  flight->start(taken, start, report_);
  const std::scoped_lock lock(mutex_);
  flight_ = std::move(flight);
  flying_ = ::getpid();
}

void Overlap::fence() {
  fenced_.store(true, std::memory_order_relaxed);
  // A forked child has no such thread, and its writes do not reach the parent.
  if (flying_ == 0 || flying_ != ::getpid()) return;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Flight> flight = flight_;
  lock.unlock();
  if (flight) flight->fence(core_use_.peers());
}

void Overlap::reap() {
  if (flight_->landed()) settle();
}

void Overlap::settle() {
  if (flying_ != ::getpid()) return;
  flight_->fence(core_use_.peers());
  const Flight::Outcome outcome = flight_->join();
  restless_.insert(outcome.changed.begin(), outcome.changed.end());
  core_use_.discount(outcome.work);
  if (!outcome.paid) rest_ = snapshots_of_rest;
  const std::scoped_lock lock(mutex_);
  flight_.reset();
  flying_ = 0;
}

}  // namespace supervise::supervisor
