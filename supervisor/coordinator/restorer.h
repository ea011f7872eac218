#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "supervise/error.h"
#include "supervisor/coordinator/commands.h"
#include "supervisor/coordinator/committer.h"
#include "supervisor/run_dir/stages.h"

namespace supervise::supervisor {

/// Brings all ranks of one attempt to the same restore point: the snapshot in memory, else the newest checkpoint that
/// loads on every rank. It never starts from zero if the stage has checkpoints.
class Restorer {
 public:
  Restorer(Run& run, Committer& committer, WriterQueue& writer, int ranks, StageChoice choice,
           std::function<void(const Error&)> fail);

  void on_ready(int rank);
  void on_loaded(int rank, const from_rank::Loaded& loaded);
  void on_tick();

  /// The step that the ranks began from, once they have.
  [[nodiscard]] std::optional<std::int64_t> begun() const { return begun_; }
  /// Whether other ranks wait in restore() for this one.
  [[nodiscard]] bool waits_for(int rank) const { return !ready_.empty() && !ready_.contains(rank); }

 private:
  void load(checkpoint::SnapshotId id, const Files& slots);
  void judge_loading();
  void fall_back(const Problem& problem);
  void list_checkpoints();
  void try_next_checkpoint();
  void accept(std::int64_t step);
  void begin(std::int64_t step);
  /// Runs a job, and goes on with `then` if it succeeds while this attempt lasts.
  void ask_writer(WriterJob job, WriterQueue::Callback then);

  Run& run_;
  Committer& committer_;
  WriterQueue& writer_;
  int ranks_;
  StageChoice choice_;
  std::function<void(const Error&)> fail_;
  std::shared_ptr<void> alive_ = std::make_shared<char>();

  std::set<int> ready_;
  std::set<int> answered_;
  std::optional<checkpoint::SnapshotId> loading_;
  bool from_memory_ = false;
  std::optional<std::int64_t> loaded_step_;  ///< Once some rank has loaded it.
  std::optional<Problem> problem_;
  std::map<int, Problem> missing_;  ///< What ranks could not find.
  Time loading_since_;
  std::optional<Time> retry_at_;
  std::optional<std::string> first_damage_;
  std::vector<checkpoint::SnapshotId> candidates_;
  std::optional<checkpoint::SnapshotId> newest_listed_;
  std::optional<std::int64_t> begun_;
};

}  // namespace supervise::supervisor
