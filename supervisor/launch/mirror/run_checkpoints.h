#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "supervisor/launch/mirror/index.h"
#include "supervisor/launch/mirror/journal_follower.h"
#include "supervisor/launch/mirror/selection.h"

namespace supervise::supervisor::mirror {

/// Chooses which of the run directory's checkpoints the mirror should hold.
class RunCheckpoints {
 public:
  RunCheckpoints(std::filesystem::path run_dir, Keep keep) : run_dir_(std::move(run_dir)), keep_(std::move(keep)) {}

  /// Those on the disk that go with the journal, newest first. Throws Changed if the journal must be read again.
  [[nodiscard]] std::vector<Offer<Checkpoint>> offer(const JournalFollower& journal, const IsUploaded& is_uploaded);
  /// Adds the mirrored ones that are worth keeping though they are not among `chosen`, and sorts all, oldest first. A
  /// slow mirror skips checkpoints, so it may need others than the disk does to have something to fall back to.
  void retain(std::vector<Checkpoint>& chosen, const std::vector<Checkpoint>& mirrored,
              const JournalFollower& journal) const;

  /// No checkpoint that needs this file is offered again.
  void note_damaged(const File& file) { damaged_.insert(file.path); }
  /// Why the last offer lacked the newest checkpoint. Empty if it did not.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  /// Throws checkpoint::Damaged.
  const Checkpoint& describe(checkpoint::SnapshotId id, const IsUploaded& is_uploaded);
  [[nodiscard]] bool is_pinned(const Checkpoint& one, std::int64_t step_before, const History& history) const;

  const std::filesystem::path run_dir_;
  const Keep keep_;
  std::map<checkpoint::SnapshotId, Checkpoint> known_;
  std::set<std::filesystem::path> damaged_;
  std::string problem_;
};

}  // namespace supervise::supervisor::mirror
