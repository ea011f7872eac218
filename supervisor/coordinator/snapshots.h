#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "supervisor/coordinator/commands.h"
#include "supervisor/coordinator/committer.h"
#include "supervisor/agent/probes/pool_sample.h"

namespace supervise::supervisor {

/// Gets the ranks of one attempt to take the same snapshots, one at a time.
///
/// A periodic snapshot, or one to stop on, is named for a future step; if a rank is past it, it is cancelled and a
/// later one is named. One for evaluate() or finish() is of the step that the ranks ask for.
class Snapshots {
 public:
  /// Hears of what must end the attempt: weights that are not finite, or ranks that disagree.
  using Alarm = std::function<void(const Problem&, std::optional<int> rank)>;

  /// `sequence` is the last that earlier stages of this attempt have used.
  Snapshots(Run& run, Committer& committer, int ranks, int most_slots, std::int64_t sequence, Alarm alarm);

  void on_message(int rank, const FromRank& message, const Files& files);
  void on_steps(std::vector<std::int64_t> steps);
  void on_sample(const PoolSample& sample);
  void on_commit_ended(const checkpoint::SnapshotInfo& info, const std::optional<Problem>& problem);
  /// Takes the next snapshot at the nearest step, whatever the schedule says.
  void hurry();
  /// Saves and stops at the nearest step.
  void stop();
  /// The attempt is ending: no new snapshot is begun, but one under way may still complete.
  void close() { closed_ = true; }
  /// For ranks that have loaded the result of a finished stage, and will add nothing to it.
  void finish_without_saving() { saved_ = Purpose::last; }

  [[nodiscard]] std::int64_t sequence() const { return sequence_; }
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] std::optional<std::int64_t> last_staged_step() const { return last_staged_step_; }
  /// Whether this rank has delivered its share of a snapshot that the others have yet to finish.
  [[nodiscard]] bool waits_for_peers_of(int rank) const;
  /// Whether the snapshot that finish() asked for is durable.
  [[nodiscard]] bool finished() const { return saved_ == Purpose::last; }
  /// Whether the snapshot to stop on is durable.
  [[nodiscard]] bool stopped() const { return saved_ == Purpose::stop; }
  /// Why the last or the stop snapshot could not be saved.
  [[nodiscard]] const std::optional<Problem>& closing_problem() const { return closing_problem_; }
  [[nodiscard]] std::uint64_t mapped_bytes() const;

 private:
  enum class Purpose { periodic, evaluation, stop, last };

  struct Request {
    to_rank::Take take;
    Purpose purpose;
    std::set<int> asked;  ///< The ranks that wanted it.
    std::map<int, Files> delivered;
    Schedule::Cost cost;
    /// A rank has taken this periodic one and gone on to evaluate, so it cannot take another of that step.
    bool relied_on = false;
    std::set<int> late;  ///< Those that then heard of it too late. They may yet ask for it in evaluate().
  };

  struct Closing {
    checkpoint::SnapshotId id;
    Purpose purpose;
  };

  void on_taken(int rank, const from_rank::Taken& taken, const Files& files);
  void on_failed(int rank, const Problem& problem);
  void advance();
  void arrange_slots();
  void name_next();
  /// Returns false if the rank must go on waiting for a slot or for the writer.
  bool answer(int rank, const from_rank::Want& want);
  /// The reply to a rank that evaluates at the step of a periodic snapshot, if that one can serve.
  std::optional<ToRank> share_periodic(int rank, std::int64_t step);
  bool open_request(std::int64_t step, Purpose purpose);
  void cancel();
  void stage();
  void refuse(const Problem& problem);
  void give_up_slots(const std::string& why);
  [[nodiscard]] bool measured() const { return std::cmp_equal(share_bytes_.size(), ranks_); }
  /// On each node.
  [[nodiscard]] std::uint64_t snapshot_bytes() const;

  Run& run_;
  Committer& committer_;
  int ranks_;
  int most_slots_;
  std::int64_t sequence_;
  Alarm alarm_;

  std::vector<std::int64_t> steps_;
  std::map<int, std::uint64_t> share_bytes_;
  std::optional<int> slot_count_;  ///< Empty until the state's size and the headroom are known.
  std::array<bool, 2> mapped_{};

  std::optional<Request> request_;
  std::map<int, from_rank::Want> waiting_;
  std::optional<std::int64_t> last_staged_step_;
  std::optional<std::int64_t> kept_step_;  ///< It must reach the disk: a rank asked, or its metric may prove the best.
  std::optional<Closing> closing_;
  std::optional<Purpose> saved_;
  std::optional<Problem> closing_problem_;
  int spoiled_ = 0;  ///< Overlapped snapshots whose state changed too soon.
  bool hurried_ = false;
  bool stopping_ = false;
  bool closed_ = false;
};

}  // namespace supervise::supervisor
