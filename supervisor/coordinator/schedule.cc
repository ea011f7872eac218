#include "supervisor/coordinator/schedule.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// With no interval given, snapshots take a hundredth of training's time. The writer works at most a twentieth of the
// time, and takes about 0.5% of training's where the two compete for every core.
constexpr int snapshot_spacing = 100;
constexpr int commit_spacing = 20;
constexpr int crowded_commit_spacing = 200;
// The supervisor has work for each rank in each snapshot, which the ranks cannot measure.
constexpr Duration interval_for_each_rank = 125ms;
constexpr Duration shortest_snapshot_interval = 250ms;
constexpr Duration shortest_interval_of_many_ranks = 1s;
constexpr Duration shortest_commit_interval = 10s;
// Slots go with their node, so sparing the cores must not put hours at stake.
constexpr Duration longest_courtesy = 30min;
constexpr std::size_t costs_remembered = 3;
constexpr int longest_pause = 256;
constexpr std::int64_t longest_lead = std::int64_t{1} << 30;

}  // namespace

std::optional<std::int64_t> Schedule::next(std::int64_t reached, Time now, bool has_slots) const {
  if (makes_up_) return soonest(reached);
  if (const auto* steps = std::get_if<Steps>(&interval_)) {
    return (soonest(reached) + steps->count - 1) / steps->count * steps->count;
  }
  return now - last_snapshot_ >= snapshot_interval(has_slots) ? std::optional(soonest(reached)) : std::nullopt;
}

Duration Schedule::snapshot_interval(bool has_slots) const {
  if (const auto* given = std::get_if<std::chrono::milliseconds>(&interval_)) return *given;
  if (recent_blocks_.empty()) return shortest_interval_of_many_ranks;
  // The median, so that one stall does not put a hundred times its length at stake.
  std::vector<Duration> blocks(recent_blocks_.begin(), recent_blocks_.end());
  std::ranges::sort(blocks);
  const Duration shortest = !has_slots && last_commit_
                                ? shortest_commit_interval
                                : std::clamp(last_cost_.ranks * interval_for_each_rank, shortest_snapshot_interval,
                                             shortest_interval_of_many_ranks);
  return std::max(shortest, snapshot_spacing * blocks[(blocks.size() - 1) / 2]);
}

Duration Schedule::commit_interval() const {
  const auto courtesy = std::chrono::duration_cast<Duration>(crowded_commit_spacing * last_cost_.busy * commit_cost_);
  return std::max({shortest_commit_interval, commit_spacing * commit_cost_, std::min(courtesy, longest_courtesy)});
}

bool Schedule::wants_durable(bool periodic, Time now) const {
  if (!std::holds_alternative<Automatic>(interval_)) return periodic;
  return !last_commit_ || now - *last_commit_ >= commit_interval();
}

void Schedule::on_missed() { lead_ = std::min(2 * lead_, longest_lead); }

void Schedule::on_spoiled() {
  makes_up_ = true;
  // Each spoil teaches a rank what to copy at once. State that goes on changing follows no pattern.
  pause_left_ = std::exchange(next_pause_, std::min(4 * next_pause_, longest_pause));
}

void Schedule::on_snapshot(Time now, const Cost& cost) {
  last_snapshot_ = now;
  makes_up_ = false;
  pause_left_ = std::max(pause_left_ - 1, 0);
  last_cost_ = cost;
  last_cost_.busy = std::clamp(cost.busy, 0.0, 1.0);
  recent_blocks_.push_back(cost.blocked);
  if (recent_blocks_.size() > costs_remembered) recent_blocks_.pop_front();
  lead_ = std::max<std::int64_t>(1, lead_ / 2);
}

int affordable_slots(std::uint64_t bytes, std::optional<std::int64_t> spare, int most) {
  if (!spare) return most;
  // Slots take at most half of what is spare: evaluation or a long sample may yet need more than any step so far.
  const auto budget = static_cast<std::uint64_t>(std::max<std::int64_t>(*spare, 0) / 2);
  return static_cast<int>(std::min(budget / std::max<std::uint64_t>(bytes, 1), static_cast<std::uint64_t>(most)));
}

}  // namespace supervise::supervisor
