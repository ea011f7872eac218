#pragma once

#include <optional>
#include <vector>

#include "supervisor/coordinator/run.h"
#include "supervisor/coordinator/schedule.h"
#include "supervisor/coordinator/snapshot_table.h"
#include "supervisor/coordinator/writers.h"

namespace supervise::supervisor {

/// Takes staged snapshots to the disk, one at a time, and journals each checkpoint. It lasts across attempts, since a
/// commit goes on while the pool restarts.
class Committer {
 public:
  struct Outcome {
    checkpoint::SnapshotInfo info;
    std::optional<Problem> problem;
  };

  explicit Committer(Run& run) : writers(run), schedule(run.options.checkpoint_every, run.now), run_(run) {}

  /// Starts on the newest queued snapshot, unless a commit is under way.
  void start_next();
  /// For a snapshot that the ranks have written to disk themselves. No commit may be under way.
  void commit_written(const checkpoint::SnapshotInfo& info) { begin(info, {}); }
  /// If the commit under way has ended, journals it and returns how it went.
  std::optional<Outcome> collect();
  /// Warns that a step could not be saved: at once, and then now and again until one is.
  void warn_unsaved(std::int64_t step, const Problem& problem);

  [[nodiscard]] std::optional<checkpoint::SnapshotId> committing() const {
    return commit_ ? std::optional(commit_->info.id) : std::nullopt;
  }
  [[nodiscard]] bool idle() const { return writers.idle() && !commit_; }
  /// Whether the run has a checkpoint, or a snapshot in memory.
  [[nodiscard]] bool has_saved() const { return run_.history.newest || table.newest() != nullptr; }
  /// The snapshots in memory that are no older than what is on disk or on its way there, newest first.
  [[nodiscard]] std::vector<const Staged*> restorable() const;

  Writers writers;
  SnapshotTable table;
  Schedule schedule;
  std::optional<DiskSpace> disk;     ///< As it was last measured.
  std::optional<int> max_keep_last;  ///< If fewer checkpoints than --keep-last fit.

 private:
  struct Commit {
    checkpoint::SnapshotInfo info;
    Time start;
    Writers::Result result;
  };

  void begin(const checkpoint::SnapshotInfo& info, std::set<int> nodes_with_slots);

  Run& run_;
  std::optional<Commit> commit_;
  std::optional<Time> last_warning_;
};

}  // namespace supervise::supervisor
