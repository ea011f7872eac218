#include "supervisor/coordinator/schedule.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// With no interval given, snapshots take 0.25% of training's time. The writer works at most a twentieth of the
// time, and takes about 0.1% of training's where the two compete for every core.
constexpr int snapshot_spacing = 400;
constexpr int commit_spacing = 20;
constexpr int crowded_commit_spacing = 1000;
// The supervisor has work for each rank in each snapshot, which the ranks cannot measure.
constexpr Duration interval_for_each_rank = 125ms;
constexpr Duration min_snapshot_interval = 250ms;
constexpr Duration min_interval_of_many_ranks = 1s;
constexpr Duration min_commit_interval = 10s;
// Snapshots in memory die with their node, so commit at least every 30 minutes even when the CPUs are busy.
constexpr Duration max_commit_interval = 30min;
constexpr std::size_t costs_remembered = 3;
constexpr int max_pause = 256;
constexpr std::int64_t max_lead = std::int64_t{1} << 30;

}  // namespace

std::optional<std::int64_t> Schedule::next(std::int64_t reached, Time now, bool has_slots) const {
  if (replaces_invalid_) return soonest(reached);
  if (const auto* steps = std::get_if<Steps>(&interval_)) {
    return (soonest(reached) + steps->count - 1) / steps->count * steps->count;
  }
  return now - last_snapshot_ >= snapshot_interval(has_slots) ? std::optional(soonest(reached)) : std::nullopt;
}

Duration Schedule::snapshot_interval(bool has_slots) const {
  if (const auto* given = std::get_if<std::chrono::milliseconds>(&interval_)) return *given;
  if (recent_blocks_.empty()) return min_interval_of_many_ranks;
  // The median, so that one stall does not put hundreds of times its length at stake.
  std::vector<Duration> blocks(recent_blocks_.begin(), recent_blocks_.end());
  std::ranges::sort(blocks);
  const Duration shortest = !has_slots && last_commit_ ? min_commit_interval
                                                       : std::clamp(last_cost_.ranks * interval_for_each_rank,
                                                                    min_snapshot_interval, min_interval_of_many_ranks);
  const Duration cost = blocks[(blocks.size() - 1) / 2];
  Duration interval = snapshot_spacing * cost;
  if (losses_ > 0) {
    // Young's formula, which balances the time spent saving against the time that each failure loses.
    const double between_losses = std::chrono::duration<double>(last_snapshot_ - start_).count() / losses_;
    const std::chrono::duration<double> balanced(
        std::sqrt(2 * std::chrono::duration<double>(cost).count() * between_losses));
    interval = std::min(interval, std::chrono::duration_cast<Duration>(balanced));
  }
  return std::max(shortest, interval);
}

Duration Schedule::commit_interval() const {
  const auto interval_when_busy =
      std::chrono::duration_cast<Duration>(crowded_commit_spacing * last_cost_.busy * commit_cost_);
  return std::max(
      {min_commit_interval, commit_spacing * commit_cost_, std::min(interval_when_busy, max_commit_interval)});
}

bool Schedule::wants_durable(bool periodic, Time now) const {
  if (!std::holds_alternative<Automatic>(interval_)) return periodic;
  return !last_commit_ || now - *last_commit_ >= commit_interval();
}

void Schedule::on_missed() { lead_ = std::min(2 * lead_, max_lead); }

void Schedule::on_invalidated() {
  replaces_invalid_ = true;
  // Each such snapshot teaches a rank what to copy at once. State that goes on changing follows no pattern.
  pause_left_ = std::exchange(next_pause_, std::min(4 * next_pause_, max_pause));
}

void Schedule::on_snapshot(Time now, const Cost& cost) {
  last_snapshot_ = now;
  replaces_invalid_ = false;
  pause_left_ = std::max(pause_left_ - 1, 0);
  last_cost_ = cost;
  last_cost_.busy = std::clamp(cost.busy, 0.0, 1.0);
  recent_blocks_.push_back(cost.blocked);
  if (recent_blocks_.size() > costs_remembered) recent_blocks_.pop_front();
  lead_ = std::max<std::int64_t>(1, lead_ / 2);
}

int affordable_slots(std::uint64_t bytes, std::optional<std::int64_t> free, int max_slots) {
  if (!free) return max_slots;
  // Slots take at most half of what is free: evaluation or a long sample may yet need more than any step so far.
  const auto budget = static_cast<std::uint64_t>(std::max<std::int64_t>(*free, 0) / 2);
  return static_cast<int>(std::min(budget / std::max<std::uint64_t>(bytes, 1), static_cast<std::uint64_t>(max_slots)));
}

}  // namespace supervise::supervisor
