// What a mirror holds at one moment. docs/format.md describes the fields; what a release has written must stay
// readable.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/state/snapshot.h"
#include "supervisor/protocol/save_record.h"

namespace supervise::supervisor::mirror {

constexpr int index_version = 1;

struct File {
  std::filesystem::path path;  ///< From the run directory, or from the working directory if it is the trainer's own.
  std::uint64_t size = 0;
  FileTime modified = 0;    ///< Zero for a file that is known by its hash instead.
  std::string hash = {};    ///< Unless a manifest gives it, it is empty until the file has been uploaded.
  std::string object = {};  ///< Empty until then.

  void fields(auto& field) {
    field("path", path);
    field("size", size);
    field("modified", modified);
    field("hash", hash);
    field("object", object);
  }
};

/// One of the checkpoints in the run directory.
struct Checkpoint {
  checkpoint::SnapshotInfo info;
  std::vector<File> files;  ///< All that it needs, with the manifest last.

  void fields(auto& field) {
    field("snapshot", info);
    field("files", files);
  }
};

/// A checkpoint that the trainer wrote itself, or a file that goes with one.
struct TrainerCheckpoint {
  SavedCheckpoint saved;                       ///< The journal's record of it. A tracker file has only a path here.
  std::vector<std::filesystem::path> entries;  ///< Its folder or file, or its file for each rank.
  std::optional<std::int64_t> counter;         ///< The number in its name.
  std::optional<std::int64_t> step;
  bool is_part = false;  ///< As `optimizer.pt` is, it is nothing to resume from by itself.
  std::vector<File> files;

  void fields(auto& field) {
    field("saved", saved);
    field("entries", entries);
    field("counter", counter);
    field("step", step);
    field("part", is_part);
    field("files", files);
  }
};

struct Index {
  int version = index_version;
  std::string run_id;  ///< Empty in the index with which a run begins, which lists nothing.
  std::vector<std::string> command;
  std::filesystem::path run_dir;        ///< Only its name.
  std::string fresh_job;                ///< The scheduler's job that has used up its --fresh on this run.
  bool linked = false;                  ///< It resumes from `checkpoints`, rather than from the trainer's own.
  std::vector<File> journal;            ///< Its consecutive pieces.
  std::vector<Checkpoint> checkpoints;  ///< Oldest first.
  std::vector<TrainerCheckpoint> trainer_checkpoints;  ///< Best first.
  std::vector<File> other_files;

  void fields(auto& field) {
    field("version", version);
    field("run_id", run_id);
    field("command", command);
    field("run_dir", run_dir);
    field("fresh_job", fresh_job);
    field("linked", linked);
    field("journal", journal);
    field("checkpoints", checkpoints);
    field("trainer_checkpoints", trainer_checkpoints);
    field("other_files", other_files);
  }

  /// A file that several checkpoints need comes once for each.
  [[nodiscard]] std::vector<File*> files();
  [[nodiscard]] const TrainerCheckpoint* best_trainer_checkpoint() const;
  /// Of the checkpoint that a resume would load.
  [[nodiscard]] std::optional<std::int64_t> step() const;
  /// That checkpoint, as "step 40" or "out/last.pt". Empty if there is none.
  [[nodiscard]] std::string describe_newest() const;
};

std::string encode_index(const Index& index);
/// Returns nothing if it is damaged. Throws Error if it needs a newer supervise.
std::optional<Index> decode_index(std::string_view text);

}  // namespace supervise::supervisor::mirror
