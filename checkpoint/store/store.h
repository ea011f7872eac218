#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/io/file_system.h"
#include "checkpoint/state/capture.h"
#include "checkpoint/state/snapshot.h"
#include "checkpoint/store/folder.h"

namespace supervise::checkpoint {

/// A committed checkpoint.
struct Checkpoint {
  SnapshotInfo info;
  std::uint64_t raw_bytes = 0;
  std::uint64_t stored_bytes = 0;  ///< What it added to the disk.
  bool full = false;
  std::vector<std::string> files;  ///< All that it needs, its own first, relative to the run directory.
};

/// Whatever it says, two checkpoints that share no file are kept too.
struct Retention {
  int last = 3;
  std::int64_t every = 0;        ///< Keeps the first checkpoint at or after each multiple of this many steps.
  std::set<std::int64_t> steps;  ///< Keeps the checkpoints of these steps.
  std::set<SnapshotId> ids;      ///< Keeps these, even if a newer checkpoint has the same step.
};

struct Damage {
  std::string file;
  std::string problem;
};

/// The checkpoint is not there: retention or a rollback may have taken it away since it was listed.
class Gone : public Missing {
 public:
  using Missing::Missing;
};

/// The checkpoints of one run directory. Any number of processes may read; only the run's owner changes anything.
/// Every method may throw std::system_error. A failed commit leaves all earlier checkpoints as they were.
class Store {
 public:
  explicit Store(const std::filesystem::path& run_dir, FileSystem& file_system = real_file_system());

  /// Every committed checkpoint, oldest first, damaged ones included.
  [[nodiscard]] std::vector<SnapshotId> ids() const;
  /// Reads the manifest alone. Throws Damaged or Unsupported.
  [[nodiscard]] Checkpoint describe(SnapshotId id) const;
  /// Holds its files open, so retention cannot take them away. Throws Damaged or Unsupported.
  [[nodiscard]] std::unique_ptr<Snapshot> open(SnapshotId id) const;
  /// Reads every byte of every checkpoint. Throws Unsupported.
  [[nodiscard]] std::vector<Damage> verify(const Progress& progress = {}) const;

  /// Makes a snapshot durable. Throws NotFinite.
  /// If the newest checkpoint holds the same step and the same values, that one is returned, with its own id.
  Checkpoint commit(Snapshot& snapshot, const Progress& progress = {});
  /// Where no one process can read all ranks' slots, or there are none: each share is written on its own, in small
  /// pieces and at the same time as the others. Throws NotFinite.
  void write_share(const RankPayload& share, const SnapshotInfo& info, const Progress& progress = {});
  /// Commits the shares once every rank has written its own. Throws Missing or RanksDisagree.
  Checkpoint commit_shares(const SnapshotInfo& info);

  /// Sets every checkpoint newer than `id` aside for good, after a fallback or a rollback.
  void abandon_after(SnapshotId id);
  /// Deletes what retention does not keep, and what commits before the newest one left unfinished.
  /// Before it deletes a checkpoint, it reads the two that share no file, to be sure that they are sound.
  void prune(const Retention& retention, const Progress& progress = {});
  /// Deletes what any unfinished commit left. No share may be on its way.
  void discard_unfinished();

 private:
  Folder folder_;
};

}  // namespace supervise::checkpoint
