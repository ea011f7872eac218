#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "supervise/options.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// When to take a snapshot, and which ones to make durable.
class Schedule {
 public:
  /// What the ranks have reported of one snapshot.
  struct Cost {
    Duration blocked{};
    double busy = 0;  ///< The share of a node's cores that training uses, from 0 to 1.
    int ranks = 1;
  };

  Schedule(const Interval& interval, Time now) : interval_(interval), start_(now), last_snapshot_(now) {}

  /// The step to name for a periodic snapshot, if it is time to name one. `reached` is the furthest rank's step.
  [[nodiscard]] std::optional<std::int64_t> next(std::int64_t reached, Time now, bool has_slots) const;
  /// The nearest step that no rank should pass before it hears of it.
  [[nodiscard]] std::int64_t soonest(std::int64_t reached) const { return reached + lead_; }
  /// Whether a snapshot should go to disk. One that the user's interval asked for always does.
  [[nodiscard]] bool wants_durable(bool periodic, Time now) const;

  [[nodiscard]] bool may_overlap() const { return pause_left_ == 0; }

  void on_missed();
  /// A failure has cost finished steps. The more often that happens, the more often snapshots are taken.
  void on_steps_lost() { ++losses_; }
  /// An overlapped snapshot was dropped, since its state changed too soon.
  void on_invalidated();
  void on_snapshot(Time now, const Cost& cost);
  void on_commit_begun(Time now) { last_commit_ = now; }
  void on_committed(Duration took) { commit_cost_ = took; }

 private:
  [[nodiscard]] Duration snapshot_interval(bool has_slots) const;
  [[nodiscard]] Duration commit_interval() const;

  Interval interval_;
  std::int64_t lead_ = 1;
  Time start_;
  int losses_ = 0;
  Time last_snapshot_;
  bool replaces_invalid_ = false;
  int next_pause_ = 1;  ///< In snapshots that do not overlap.
  int pause_left_ = 0;
  Cost last_cost_;
  std::deque<Duration> recent_blocks_;
  std::optional<Time> last_commit_;
  Duration commit_cost_{};
};

/// How many slots of `bytes` each to hold, given the memory that is free at the pool's peak.
int affordable_slots(std::uint64_t bytes, std::optional<std::int64_t> free, int max_slots);

}  // namespace supervise::supervisor
