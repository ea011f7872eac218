// This folder keeps a run's checkpoints on disk. docs/format.md describes the files.
//
// A checkpoint is a manifest and the data files that it names. The manifest (manifest.h) lists every value, with the
// file, address and hash of each of its chunks. A chunk that has not changed may stay in the data file of an earlier
// checkpoint, the base (base.h), and one that has changed a little may be stored as a difference from it.
//
// A checkpoint exists from the moment that its manifest is renamed into place (commit.cc), and no file changes after
// that. Deleting one starts by renaming its manifest away (retention.cc). So a crash at any point leaves only whole
// checkpoints, and files that a marker shows to be garbage (folder.h).
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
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
  /// From commit(): the checkpoints whose files the writers have just read and found sound. Pass them on to prune().
  std::set<SnapshotId> just_read = {};
};

/// Says which checkpoints to keep. Two that have no file in common are always kept as well.
struct Retention {
  int last = 3;
  std::int64_t every = 0;        ///< Keeps the first checkpoint at or after each multiple of this many steps.
  std::set<std::int64_t> steps;  ///< Keeps the checkpoints of these steps.
  std::set<SnapshotId> ids;      ///< Keeps these, even if a newer checkpoint has the same step.
};

/// Whether Retention::every keeps the checkpoint of `step`, given the step of the checkpoint before it.
inline bool crosses_multiple(std::int64_t before, std::int64_t step, std::int64_t every) {
  return every > 0 && step / every > before / every;
}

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
  /// Reads the manifest, and throws Damaged or Unsupported. A data file is opened only when a value in it is read, so a
  /// reader beside a live run must call Snapshot::pin_files() first.
  [[nodiscard]] std::unique_ptr<Snapshot> open(SnapshotId id) const;
  /// The same for load(). It reads only the parts of the manifest that the rank turns out to need.
  [[nodiscard]] std::unique_ptr<Snapshot> open_for_one_rank(SnapshotId id) const;
  /// Reads every byte of every checkpoint. Throws Unsupported.
  [[nodiscard]] std::vector<Damage> verify(const Progress& progress = {}) const;

  // A commit has two steps. The first, write_snapshot() or write_rank_payload(), makes the data durable. The second,
  // commit(), publishes the manifest. A step that was interrupted at any point may be repeated by another
  // process, and both are harmless once the snapshot is committed.

  /// Step 1 for a process that can read all ranks' state. It writes a single data file, or nothing at all if the newest
  /// checkpoint already holds the same step and the same values. Throws NotFinite.
  void write_snapshot(const Snapshot& snapshot, const Progress& progress = {});
  /// Step 1 for one rank's payload, which gets a data file of its own. Other processes may write the other ranks'
  /// payloads at the same time. Throws NotFinite.
  void write_rank_payload(const RankPayload& payload, const SnapshotInfo& info, const Progress& progress = {});
  /// Step 2. Call it on rank 0's node, and only after step 1 has succeeded for rank 0. If the newest checkpoint holds
  /// the same step and the same values, it returns that one, with its own id. Throws Missing or RanksDisagree.
  Checkpoint commit(const SnapshotInfo& info, const Progress& progress = {});

  /// Sets every checkpoint newer than `id` aside for good, after a fallback or a rollback.
  void abandon_after(SnapshotId id);
  /// Deletes what retention does not keep, and what commits before the newest one left unfinished.
  /// Before it deletes a checkpoint, it reads the two that share no file, to be sure that they are sound, unless
  /// they are among `just_read`.
  void prune(const Retention& retention, const Progress& progress = {}, const std::set<SnapshotId>& just_read = {});
  /// Deletes what unfinished commits left, up to the snapshot `last` if that is given. No process may be writing one of
  /// those snapshots meanwhile.
  void discard_unfinished(std::optional<SnapshotId> last = {});
  /// The same for one snapshot alone, so other snapshots may still be being written.
  void discard(SnapshotId id);

 private:
  Folder folder_;
};

}  // namespace supervise::checkpoint
