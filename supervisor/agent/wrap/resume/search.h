// Finding a trainer's checkpoints on disk, whoever wrote them and whether or not they are complete.
#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/agent/wrap/resume/files.h"
#include "supervisor/agent/wrap/resume/names.h"

namespace supervise::supervisor {

/// Something that looks like a checkpoint: a file, a folder, or a file for each rank.
struct Candidate {
  std::filesystem::path path;                 ///< With a file for each rank, the first of them.
  std::vector<std::filesystem::path> shards;  ///< The others.
  std::filesystem::path subfolder;            ///< Its folder, from the place that was searched.
  Likeness likeness = Likeness::named;
  bool is_folder = false;
  FileTime modified = 0;  ///< That of its newest file, or 0 if it does not exist.
  std::uint64_t size = 0;
  std::optional<Counter> counter;
  std::string series;  ///< Its folder and the shape of its name. Only counters of one series can be compared.
  std::optional<SavedCheckpoint> saved;  ///< The journal's evidence that this run wrote it.

  [[nodiscard]] std::filesystem::path folder() const { return path.parent_path(); }
  /// Whether a folder of that name lies between it and the place that was searched.
  [[nodiscard]] bool is_under(const std::string& name) const {
    return std::ranges::count(subfolder, std::filesystem::path(name)) > 0;
  }
  /// When it was written, which a copy or a `touch` does not change for a checkpoint of this run.
  [[nodiscard]] FileTime written() const { return saved ? saved->modified : modified; }
  /// Whether the journal shows beyond doubt that this run wrote it.
  [[nodiscard]] bool is_ours() const { return saved && saved->doubt.empty(); }
  /// The step in its name, or else the one that the journal has for it. It must be `saved`.
  [[nodiscard]] std::optional<std::int64_t> step() const {
    return counter && counter->is_step ? std::optional(counter->value) : saved->known_step();
  }
  /// `path` and `shards`.
  [[nodiscard]] std::vector<std::filesystem::path> entries() const;
  [[nodiscard]] std::vector<FileInfo> files() const;
};

struct SearchOptions {
  std::filesystem::path skipped;  ///< A folder that is not entered.
  /// A data set may lie beside the checkpoints, so a search ends after this time. It takes the folders that changed
  /// last first, and always reaches those of `known`.
  std::chrono::milliseconds time = std::chrono::seconds(3);
  std::vector<SavedCheckpoint> known = {};
};

struct Found {
  std::vector<Candidate> candidates;
  bool timed_out = false;
};

/// Each place is a file, a folder to look through, a pattern, or FOLDER/**/PATTERN.
Found search(const std::vector<std::string>& places, const SearchOptions& options);

/// Puts what is most like a checkpoint first, and of that the newest: by its counter within a series, and otherwise by
/// its time. All members of a series get the likeness of its best, since a save that was cut off has less in it.
void sort_best_first(std::vector<Candidate>& candidates);

}  // namespace supervise::supervisor
