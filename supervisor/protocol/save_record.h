// What the journal records of the checkpoints that a wrapped trainer writes itself. docs/resuming.md explains how
// supervisor/agent/wrap/resume/ gathers and uses it.
#pragma once

#include <boost/describe/class.hpp>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace supervise::supervisor {

/// Nanoseconds since 1970, as a file system stamps them.
using FileTime = std::int64_t;

/// A checkpoint as it was at the end of the attempt that wrote it.
struct SavedCheckpoint {
  std::filesystem::path path;  ///< Relative if the command gives its folder so.
  std::string digest;          ///< Of its files' sizes and ends, by which it is known after a move or a copy.
  FileTime modified = 0;
  std::int64_t attempt = 0;
  std::chrono::duration<double> into_attempt{};  ///< How long the attempt had run by then.
  std::string doubt = {};                        ///< Why it may not be wholly this run's, and must not be resumed from.
  // What the hook saw as the trainer saved it.
  std::optional<std::int64_t> step = {};  ///< 0 if it could not tell at which step the trainer had resumed.
  std::optional<bool> whole = {};         ///< Whether this one file holds both weights and an optimizer's state.

  [[nodiscard]] std::optional<std::int64_t> known_step() const { return step > 0 ? step : std::nullopt; }

  void fields(auto& field) {
    field("path", path);
    field("digest", digest);
    field("modified", modified);
    field("attempt", attempt);
    field("seconds", into_attempt);
    field("doubt", doubt);
    field("step", step);
    field("whole", whole);
  }
};

/// What was on disk when an attempt began, from which its own writes are told apart.
struct Baseline {
  FileTime began = 0;   ///< By this machine's clock.
  FileTime newest = 0;  ///< The latest time on a checkpoint that was there already, by the file server's clock.
  std::vector<SavedCheckpoint> foreign = {};  ///< The newest of those that this run did not write.

  void fields(auto& field) {
    field("began", began);
    field("newest", newest);
    field("foreign", foreign);
  }
};

/// What one attempt wrote.
struct Saves {
  std::vector<SavedCheckpoint> checkpoints = {};
  /// The one to resume from, if it is further on than any before it.
  std::optional<SavedCheckpoint> progress = {};
};
BOOST_DESCRIBE_STRUCT(Saves, (), (checkpoints, progress))

/// A copy that was made before a restart from zero.
struct KeptCopy {
  std::filesystem::path path;  ///< Relative to the run directory.
  SavedCheckpoint original;

  void fields(auto& field) {
    field("path", path);
    field("original", original);
  }
};

/// Where an attempt of a wrapped trainer begins.
struct ResumePoint {
  enum class From {
    zero,        ///< Or wherever a trainer with no resume knob decides.
    checkpoint,  ///< One of this run's.
    given,       ///< The checkpoint that the user's command names.
    trainer,     ///< The command tells the trainer to find a checkpoint, and we do not know which it will take.
  };

  From from = From::zero;
  std::optional<std::filesystem::path> path = {};
  std::string fidelity = {};                          ///< What is claimed of the resume, such as "same samples".
  std::optional<std::filesystem::path> suspect = {};  ///< The checkpoint to reject if the attempt fails to load one.

  void fields(auto& field) {
    field("from", from);
    field("path", path);
    field("fidelity", fidelity);
    field("suspect", suspect);
  }
};

std::string_view to_string(ResumePoint::From from);
void parse(std::string_view name, ResumePoint::From& from);

/// The sum of those records over a run.
struct SaveRecord {
  void begin_attempt(std::int64_t number, const std::optional<Baseline>& found, const std::vector<KeptCopy>& copies);
  /// A checkpoint that was written again replaces the earlier one at its path, and is no longer rejected.
  void add(const Saves& saves);

  std::int64_t attempt = 0;          ///< The latest.
  std::optional<Baseline> baseline;  ///< Its baseline. Empty in a journal from before these were recorded.
  bool open = false;                 ///< What it wrote has not been recorded yet.
  bool orphaned = false;             ///< Its supervisor died before it could record that.
  FileTime run_began = 0;            ///< A file that is no newer is from before the run.
  std::vector<SavedCheckpoint> own;
  std::vector<SavedCheckpoint> progress;  ///< Oldest first.
  std::vector<std::filesystem::path> rejected;
  std::vector<KeptCopy> kept;
};
BOOST_DESCRIBE_STRUCT(SaveRecord, (), (attempt, baseline, open, orphaned, run_began, own, progress, rejected, kept))

}  // namespace supervise::supervisor
