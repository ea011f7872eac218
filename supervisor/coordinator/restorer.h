#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "supervisor/coordinator/committer.h"
#include "supervisor/run_dir/restore_plan.h"

namespace supervise::supervisor {

/// Owns the rule that all ranks resume from the same snapshot, or all fall back together.
///
///     gathering --all call restore()--> loading --all have loaded--> abandoning --> training
///         |                              ^   | a rank finds damage      (newer checkpoints, if any)
///         +--nothing in memory--> listing <--+
///
/// It tries the snapshot in memory, and then the checkpoints from the newest down. It starts from zero only if the
/// stage has never saved, and it never takes an I/O error for damage.
class Restorer {
 public:
  Restorer(WorkerGroup& workers, Committer& committer, StageChoice stage)
      : workers_(workers), run_(workers.run), committer_(committer), stage_(std::move(stage)) {}

  void on_ready(int rank);
  void on_loaded(int rank, const from_rank::Loaded& loaded);
  /// Goes on if what it was waiting for has happened.
  void advance();

  [[nodiscard]] bool is_loading() const { return state_ == State::loading || state_ == State::abandoning; }
  /// The step that the ranks began from, once they have.
  [[nodiscard]] std::optional<std::int64_t> begun() const {
    return state_ == State::training ? loaded_step_ : std::nullopt;
  }
  /// Whether other ranks wait in restore() for this one.
  [[nodiscard]] bool waits_for(int rank) const { return !ready_.empty() && !ready_.contains(rank); }

 private:
  enum class State { gathering, listing, loading, abandoning, training, failed };

  void list_checkpoints();
  void on_listed(const std::vector<checkpoint::SnapshotId>& listed);
  void try_next_checkpoint();
  void load(checkpoint::SnapshotId id, const Staged* in_memory = nullptr);
  void judge_loading();
  void fall_back(const Problem& problem);
  void accept();
  void resume();
  void begin(std::int64_t step);
  void fail(const Error& error);

  WorkerGroup& workers_;
  Run& run_;
  Committer& committer_;
  const StageChoice stage_;

  State state_ = State::gathering;
  std::set<int> ready_;
  Writers::Result job_;  ///< While listing or abandoning.
  RestorePlan plan_;
  std::optional<std::string> first_damage_;

  // Of the snapshot that is being loaded.
  checkpoint::SnapshotId loading_;
  bool from_memory_ = false;
  Time loading_since_;
  std::set<int> answered_;
  std::optional<std::int64_t> loaded_step_;  ///< Once some rank has loaded it.
  std::optional<Problem> problem_;
  std::map<int, Problem> missing_;  ///< What ranks could not find.
  std::optional<Time> retry_at_;    ///< When those ranks are asked again.
};

}  // namespace supervise::supervisor
