#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "supervisor/coordinator/committer.h"

namespace supervise::supervisor {

/// Gets all ranks to take the same snapshots, one at a time, without ever making them wait for each other.
///
///     idle --Take--> requested --every rank has sent Taken--> staged: it goes into the table, or to the writers
///       ^-------Cancel---/
///
/// A periodic snapshot, or one to stop on, is requested for a future step, and each rank takes it when it gets there.
/// If a rank is already past that step, the request is cancelled and a later step is named. A snapshot for evaluate()
/// or finish() is of the step that the ranks ask for with Want. FailureSnapshot asks for one of a step that is past.
///
/// Nothing is requested until the ranks have measured their state, and every node has said how much memory is free.
/// That decides whether there are two slots, one, or none; with none, the ranks write to the disk themselves.
class Snapshots {
 public:
  /// `sequence` is the last that earlier stages of this attempt have used.
  Snapshots(WorkerGroup& workers, Committer& committer, int max_slots, std::int64_t sequence)
      : workers_(workers), run_(workers.run), committer_(committer), max_slots_(max_slots), sequence_(sequence) {}

  void on_measured(int rank, std::uint64_t bytes);
  void on_want(int rank, const from_rank::Want& want);
  void on_taken(int rank, const from_rank::Taken& taken, bool has_slot);
  /// The step of each rank.
  void on_steps(std::vector<std::int64_t> steps);
  void on_sample(int node, const PoolSample& sample);
  void on_commit_ended(const Committer::Outcome& outcome);
  /// Answers the ranks that wait, and requests the next snapshot, as far as slots and writers allow.
  void advance();

  /// Takes the next snapshot at the nearest step, whatever the schedule says.
  void hurry();
  /// Saves and stops at the nearest step.
  void stop();
  /// The same, for a restart with other settings. It is called off if the snapshot cannot be taken.
  void stop_for_restart();
  /// Takes a snapshot at the nearest step, after which all ranks go on with these values.
  void retune(Adapted adapted);
  /// Requests a snapshot of a step that is past, in place of any other. `helpers` says who makes each dead rank's
  /// payload. Returns false if it has to wait for a slot or for the writers.
  bool take_at_failure(std::int64_t step, const std::map<int, int>& helpers);
  void cancel_at_failure();
  /// For the rest of the attempt, the ranks write their snapshots to the disk.
  void give_up_slots(const std::string& why);
  /// The attempt is ending: no new snapshot is requested, but one under way may still complete.
  void close() { closed_ = true; }
  /// Some rank cannot copy while it trains on.
  void forbid_overlap() { overlap_forbidden_ = true; }
  /// The ranks can be resumed only from the steps at which they ask for a snapshot.
  void take_only_on_request() { on_request_ = true; }
  /// The ranks train on, but take no more snapshots.
  void abandon();
  /// For ranks that have loaded the result of a finished stage, and will add nothing to it.
  void finish_without_saving() { saved_ = Purpose::last; }

  [[nodiscard]] std::int64_t sequence() const { return sequence_; }
  [[nodiscard]] bool only_on_request() const { return on_request_; }
  /// The size of a snapshot, once every rank has told its part's.
  [[nodiscard]] std::optional<std::uint64_t> bytes() const {
    return measured() ? std::optional(total_bytes_) : std::nullopt;
  }
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] std::optional<checkpoint::SnapshotId> requested() const {
    return request_ ? std::optional(request_->take.snapshot.id) : std::nullopt;
  }
  [[nodiscard]] std::optional<std::int64_t> requested_step() const {
    return request_ ? std::optional(request_->take.snapshot.step) : std::nullopt;
  }
  /// Whether that snapshot is under way or, without a slot, is being committed.
  [[nodiscard]] bool is_taking_at_failure() const;
  /// Whether any but that one has been completed.
  [[nodiscard]] bool has_taken_one() const { return has_taken_one_; }
  [[nodiscard]] bool has_two_slots() const { return slot_count_.value_or(max_slots_) == 2; }
  [[nodiscard]] std::uint64_t largest_node_bytes() const;
  /// Whether stop_for_restart() or retune() is under way.
  [[nodiscard]] bool is_pausing() const { return restarts_ || retune_; }
  /// Once the ranks have been told to leave for a restart.
  [[nodiscard]] std::optional<std::int64_t> planned_stop() const { return planned_stop_; }
  /// Returns the step once, after the ranks have been told to go on with other values.
  [[nodiscard]] std::optional<std::int64_t> take_retuned_step() { return std::exchange(retuned_step_, std::nullopt); }
  [[nodiscard]] std::optional<std::int64_t> last_staged_step() const { return last_staged_step_; }
  /// Whether this rank has delivered its part of a snapshot that the others have yet to finish.
  [[nodiscard]] bool waits_for_peers_of(int rank) const { return request_ && request_->delivered.contains(rank); }
  /// Whether the snapshot that finish() asked for is durable.
  [[nodiscard]] bool finished() const { return saved_ == Purpose::last; }
  /// Whether the snapshot to stop on is durable.
  [[nodiscard]] bool stopped() const { return saved_ == Purpose::stop; }
  /// Why the last or the stop snapshot could not be saved.
  [[nodiscard]] const std::optional<Problem>& closing_problem() const { return closing_problem_; }
  /// The memory of the slots that this node's ranks have been told to map.
  [[nodiscard]] std::uint64_t mapped_bytes(int node) const;
  /// The same for all nodes together.
  [[nodiscard]] std::uint64_t mapped_bytes() const { return mapped_slots() * total_bytes_; }

 private:
  enum class Purpose { periodic, evaluation, stop, last, retune, failure };

  struct Request {
    to_rank::Take take;
    Purpose purpose;
    std::set<int> asked = {};       ///< The ranks that wanted it.
    std::set<int> unanswered = {};  ///< The ranks that were told to take it, and may be doing so.
    std::set<int> delivered = {};
    Schedule::Cost cost = {};
    /// A rank has taken this periodic one and gone on to evaluate, so it cannot take another of that step.
    bool relied_on = false;
    std::set<int> late = {};  ///< Those that then heard of it too late. They may yet ask for it in evaluate().

    /// A rank that has asked for it in evaluate() may still report that it missed the first order.
    [[nodiscard]] bool is_answered_by(int rank, const from_rank::Taken& taken) const {
      return !asked.contains(rank) || !relied_on || !taken.problem;
    }
  };
  /// The snapshot that the ranks will exit on, while it is on its way to the disk.
  struct Closing {
    checkpoint::SnapshotId id;
    Purpose purpose;
  };

  void choose_slot_count();
  void arrange_slots();
  void request_next();
  /// Returns false if the rank must go on waiting for a slot or for the writers.
  bool answer(int rank, const from_rank::Want& want);
  /// The reply to a rank that evaluates at the step of a periodic snapshot, if that one can serve.
  std::optional<ToRank> reuse_periodic(int rank, std::int64_t step);
  bool open_request(std::int64_t step, Purpose purpose);
  void on_failed(int rank, const Problem& problem);
  void cancel();
  void cancel_if(Purpose purpose);
  void discard_cancelled();
  void on_all_delivered();
  void raise(const Problem& problem, std::optional<int> rank);
  void refuse(const Problem& problem);

  [[nodiscard]] std::uint64_t mapped_slots() const { return (mapped_[0] ? 1 : 0) + (mapped_[1] ? 1 : 0); }
  [[nodiscard]] bool measured() const { return std::ssize(bytes_by_rank_) == workers_.ranks; }

  WorkerGroup& workers_;
  Run& run_;
  Committer& committer_;
  const int max_slots_;
  std::int64_t sequence_;

  std::vector<std::int64_t> steps_;
  std::map<int, std::uint64_t> bytes_by_rank_;
  std::map<int, std::uint64_t> bytes_by_node_;
  std::uint64_t total_bytes_ = 0;
  std::map<int, int> affordable_by_node_;  ///< How many slots each node has room for.
  std::optional<int> slot_count_;          ///< The least of those, once every node has been heard.
  std::array<bool, 2> mapped_{};

  std::optional<Request> request_;
  /// Cancelled requests that had no slot. What ranks wrote for one is deleted only when none can still be writing.
  std::vector<Request> cancelled_;
  std::map<int, from_rank::Want> waiting_;
  std::optional<std::int64_t> last_staged_step_;
  std::optional<std::int64_t> kept_step_;  ///< It must reach the disk: a rank asked, or its metric may prove the best.
  std::optional<Closing> closing_;
  std::optional<Purpose> saved_;
  std::optional<Problem> closing_problem_;
  std::optional<checkpoint::SnapshotId> at_failure_;
  std::optional<Adapted> retune_;
  std::optional<std::int64_t> retuned_step_;
  std::optional<std::int64_t> planned_stop_;

  int invalidated_ = 0;  ///< Overlapped snapshots whose state changed too soon.
  bool overlap_forbidden_ = false;
  bool on_request_ = false;
  bool lacks_a_rank_ = false;  ///< One has died, so only a snapshot at the failure can be completed.
  bool has_taken_one_ = false;
  bool hurried_ = false;
  bool stopping_ = false;
  bool restarts_ = false;  ///< The stop is for a restart.
  bool closed_ = false;
};

}  // namespace supervise::supervisor
