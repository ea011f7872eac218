#pragma once

#include <map>
#include <optional>
#include <set>

#include "supervisor/coordinator/snapshots.h"

namespace supervise::supervisor {

/// Saves the last finished step when a rank has died, raised or hung, from the step records of all ranks and the
/// memory of those that are still alive.
///
///     idle --a failure--> wanted --a slot or the disk is free--> requested --staged, refused or too late--> over
///                           ^-------------another rank fails---------/
///
/// The step is the newest that the failed ranks have a record of. Each live rank makes its own payload, and one on the
/// same node makes that of each dead rank. It is tried once in a stage: if it fails, the last snapshot still stands.
class FailureSnapshot {
 public:
  void on_gone(int rank);
  /// The rank is alive, and waits for a Farewell.
  void on_leaving(int rank);
  /// Some process has failed, though perhaps no Worker.
  void begin();
  /// Some rank cannot take part.
  void forbid() { state_ = State::over; }
  /// The state is sharded, so no survivor has a dead rank's part of it.
  void require_all_ranks() { needs_all_ranks_ = true; }

  /// `safe_step` needs no saving, and is empty while the ranks have yet to begin.
  void advance(WorkerGroup& workers, Snapshots& snapshots, const std::map<int, RankPulse>& pulses,
               std::optional<std::int64_t> safe_step);

  /// Whether the pool must be left alive for now.
  [[nodiscard]] bool pending() const { return state_ == State::wanted || state_ == State::requested; }
  [[nodiscard]] std::optional<int> first_to_fail() const { return first_to_fail_; }

 private:
  enum class State { idle, wanted, requested, over };

  void on_failed(int rank);
  void request(const WorkerGroup& workers, Snapshots& snapshots, const std::map<int, RankPulse>& pulses,
               std::int64_t safe_step);
  /// The live rank that makes each dead rank's payload. Empty if some dead rank has none.
  [[nodiscard]] std::optional<std::map<int, int>> choose_helpers(const WorkerGroup& workers) const;

  State state_ = State::idle;
  std::optional<Time> deadline_;
  std::set<int> gone_;
  std::set<int> failed_;  ///< Those that are gone or leaving.
  std::set<int> awaiting_farewell_;
  std::optional<int> first_to_fail_;
  std::int64_t step_ = 0;
  bool needs_all_ranks_ = false;
  bool has_lost_a_rank_ = false;  ///< Since the request.
};

}  // namespace supervise::supervisor
