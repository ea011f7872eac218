#include "supervisor/worker/step_recorder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <new>
#include <system_error>

#include "checkpoint/cuda/cuda.h"

namespace supervise::supervisor {
namespace {

constexpr double max_share_of_time = 0.005;
// Failures are likeliest early on, and nobody misses this much of an attempt's time.
constexpr std::int64_t free_records = 1000;
constexpr Duration free_time = std::chrono::seconds(2);
// A record of fewer steps than this would rarely be the one needed. Records then only serve to measure their cost.
constexpr std::int64_t max_useful_stride = 8;
constexpr std::int64_t max_stride = 1 << 20;
constexpr std::int64_t records_between_trials = 1024;
constexpr std::uint64_t max_copied_bytes = 16 << 20;
constexpr std::uint64_t max_copied_bytes_when_short = 2 << 20;

}  // namespace

void RecordBudget::on_record(std::int64_t step, Duration cost, Time now) {
  const auto blend = [](double& mean, std::chrono::duration<double> sample) {
    // One stall must not switch records off.
    mean = mean == 0 ? sample.count() : mean + (std::min(sample.count(), 3 * mean) - mean) / 8;
  };
  blend(cost_, cost);
  if (const auto last = std::exchange(last_, std::pair(step, now)))
    blend(step_time_, (now - last->second) / (step - last->first));
  spent_ += cost;
  stride_ = 1;
  if ((++records_ <= free_records && spent_ <= free_time) || step_time_ == 0) return;
  const double needed = std::min<double>(std::ceil(cost_ / (max_share_of_time * step_time_)), max_stride);
  stride_ = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(needed)));
  if (stride_ > max_useful_stride) stride_ *= 16;
}

void RecordBudget::on_refusal() { stride_ = std::min(2 * stride_, max_stride); }

StepRecorder::~StepRecorder() {
  for (const std::shared_ptr<Kept>& kept : kept_) {
    // The GPU may yet write to it, and we cannot wait for a stream that is stuck in a collective.
    if (kept && !kept->marks->complete) [[maybe_unused]]
      const auto* leaked = new (std::nothrow) std::shared_ptr(kept->slot);
  }
}

void StepRecorder::on_step() {
  const std::int64_t step = worker_.step();
  const bool fenced = fenced_.load(std::memory_order_relaxed);
  fenced_.store(false, std::memory_order_relaxed);
  if (points_) begin_update(false);
  if (budget_.allows(step) && worker_.pulse().first_bad_step == 0) record(step, fenced);
  last_step_.store(step, std::memory_order_release);
}

void StepRecorder::record(std::int64_t step, bool fenced) try {
  const Time start = Clock::now();
  // The next slot may hold the only complete record.
  const std::shared_ptr<Kept>& successor = kept_[(next_ + 1) % kept_.size()];
  if (kept_[next_] && !successor->marks->complete) return;

  std::unique_lock lock(mutex_);
  const std::set<std::string> changing = changing_;
  const bool passed_trial = passed_trial_;
  lock.unlock();
  auto made = checkpoint::StepRecord::make(
      worker_.tracked, step, {has_slots_ ? max_copied_bytes : max_copied_bytes_when_short, fenced, changing});
  if (!made) return budget_.on_refusal();

  const bool points = made->points_to_host() || made->points_to_device();
  const Time before_trial = Clock::now();
  auto kept = std::make_shared<Kept>(std::move(made));
  kept->on_trial = points && (++records_with_pointers_ % records_between_trials == 0 || !passed_trial);
  if (kept->on_trial) kept->record->fingerprint_in_full();
  const Duration trial = Clock::now() - before_trial;
  keep(std::move(kept));
  const Time end = Clock::now();
  budget_.on_record(step, end - start - trial, end);
} catch (const std::system_error&) {
  budget_.on_refusal();
} catch (const std::bad_alloc&) {
  budget_.on_refusal();
}

void StepRecorder::keep(std::shared_ptr<Kept> kept) {
  if (kept_[next_]) kept->slot = kept_[next_]->slot;
  kept->owners = kept->record->copy_into([&](std::uint64_t bytes) -> checkpoint::Slot& {
    if (!kept->slot || kept->slot->capacity() < bytes) {
      kept->slot = std::make_shared<checkpoint::Slot>(bytes + bytes / 8, "supervise-record");
      on_new_slot_(static_cast<int>(next_), *kept->slot);
    }
    return *kept->slot;
  });
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Kept> oldest = std::exchange(kept_[next_], kept);
  if (!kept->owners.empty()) pointing_ = kept;
  points_ = pointing_ != nullptr;
  lock.unlock();
  next_ = (next_ + 1) % kept_.size();
  mark_complete(*kept);
}

void StepRecorder::mark_complete(const Kept& kept) {
  if (!page_) page_ = std::make_shared<HeartbeatPage>(worker_.page.file());
  // The slot's last owner must not be the driver's thread, since unpinning it calls the driver.
  const auto mark = [slot = kept.slot.get(), marks = kept.marks, page = page_, step = kept.record->step()] {
    slot->end_fill();
    marks->complete = true;
    page->pulse().recorded_step = step;
  };
  kept.record->cuda() ? checkpoint::cuda::when_reached(*kept.record->cuda(), mark) : mark();
}

std::shared_ptr<StepRecorder::Kept> StepRecorder::begin_update(bool at_fence) {
  // In Python, letting go of these takes the GIL, so it must happen after the mutex is released.
  checkpoint::StepRecord::Owners owners;
  std::unique_lock lock(mutex_);
  std::shared_ptr<Kept> kept = std::exchange(pointing_, nullptr);
  points_ = false;
  if (!kept) return nullptr;
  kept->host_updates = true;
  owners.swap(kept->owners);
  lock.unlock();
  const auto mark = [marks = kept->marks] { marks->device_updates = true; };
  at_fence && kept->record->points_to_device() ? checkpoint::cuda::when_reached(*kept->record->cuda(), mark) : mark();
  return kept;
}

void StepRecorder::on_fence() {
  fenced_.store(true, std::memory_order_relaxed);
  if (!points_) return;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Kept> kept = pointing_;
  const bool on_trial = kept && kept->on_trial;
  const checkpoint::StepRecord::Owners owners = on_trial ? kept->owners : checkpoint::StepRecord::Owners();
  lock.unlock();
  if (on_trial) {
    const std::vector<std::string> changed = kept->record->changed();
    const std::scoped_lock again(mutex_);
    changing_.insert(changed.begin(), changed.end());
    passed_trial_ = changed.empty();
  }
  begin_update(true);
}

std::shared_ptr<StepRecorder::Kept> StepRecorder::find(std::int64_t step) const {
  const std::scoped_lock lock(mutex_);
  const auto* found =
      std::ranges::find_if(kept_, [&](const auto& kept) { return kept && kept->record->step() == step; });
  return found == kept_.end() ? nullptr : *found;
}

bool StepRecorder::is_coming(std::int64_t step) const {
  const bool may_be_made = !closed_ && last_step_.load(std::memory_order_acquire) < step;
  const std::shared_ptr<Kept> kept = find(step);
  return kept ? !kept->marks->complete : may_be_made;
}

void StepRecorder::with_payload(std::int64_t step, checkpoint::Place place,
                                const std::optional<std::vector<int>>& theirs,
                                const std::function<void(const checkpoint::Capture&)>& use) const {
  const std::shared_ptr<Kept> kept = find(step);
  if (!kept) throw checkpoint::Damaged("the state after that step was not kept");
  std::unique_lock lock(mutex_);
  const checkpoint::StepRecord::Owners owners = kept->owners;
  lock.unlock();
  const auto require_no_update = [&] {
    if ((kept->record->points_to_host() && kept->host_updates) ||
        (kept->record->points_to_device() && kept->marks->device_updates))
      throw checkpoint::Damaged("the next update had begun");
  };
  require_no_update();
  kept->record->with_payload(place, kept->slot->fd(), theirs, use);
  require_no_update();
}

}  // namespace supervise::supervisor
