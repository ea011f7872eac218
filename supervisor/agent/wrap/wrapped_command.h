#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "policies/diagnosis/evidence.h"
#include "supervise/options.h"
#include "supervise/policy.h"
#include "supervisor/protocol/save_record.h"

namespace supervise::supervisor {

/// One of the trainer's own complete checkpoints.
struct OwnCheckpoint {
  std::filesystem::path path;
  std::optional<std::int64_t> step;
  std::int64_t order = 0;  ///< Larger for one that is further on.
};

/// What the next attempt needs from its command.
struct LaunchRequest {
  std::int64_t attempt = 1;       ///< Counts from 1 over the whole life of the run directory.
  std::optional<int> ranks;       ///< On each node.
  std::vector<Knob> knobs;        ///< With their adapted values. Those of others are passed over.
  SaveRecord saves = {};          ///< What the journal has on the trainer's own checkpoints.
  std::filesystem::path run_dir;  ///< Edited copies of config files and checkpoints go in here.
  std::string run_id;             ///< The same for every attempt of a run.
  int nodes = 1;
  bool linked = false;           ///< The trainer has linked a Worker.
  bool changes_results = false;  ///< The run has had a remedy, an edit or a number of nodes that can change them.
  bool has_run_long = false;     ///< Some attempt lived long enough for most trainers to have saved.
};

struct Launch {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  ///< Set on top of ours.
  std::optional<OwnCheckpoint> resumes_from;
  /// Where it resumes and how faithfully, such as "from out/checkpoint-40 (same samples)". Empty if unknown.
  std::string resume;
  std::vector<std::string> warnings;
  std::vector<std::string> edits;  ///< What differs in the copies of config files.
  std::vector<std::string> notes;  ///< Where copies of its checkpoints are kept.

  /// What a failure would cost, unless the trainer turns out to link a Worker.
  std::string outlook;
  /// How long to wait for a Worker before saying so.
  std::chrono::seconds time_to_link{};

  // For the journal.
  std::optional<Saves> unrecorded;      ///< What the last attempt wrote, if its own supervisor did not record that.
  std::optional<OwnCheckpoint> newest;  ///< Whether or not the trainer can be told to resume from it.
  std::optional<ResumePoint> point;
  std::vector<KeptCopy> kept;
  std::optional<Baseline> baseline;
};

/// What an attempt has left of the trainer's own checkpoints.
struct WrappedResult {
  std::optional<Saves> saves;  ///< Empty if there is nothing for the journal.
  std::optional<OwnCheckpoint> newest;
  /// Why it had not succeeded if it exited with 0: HF Trainer does so after a NaN, and Lightning after SIGTERM.
  std::optional<policies::Finding> hidden_failure;
};

/// The trainer's command, with what can be adapted in it and how it resumes. It may read and write files.
class WrappedCommand {
 public:
  /// Throws Error for an unknown preset, or a knob that is malformed or cannot be bound.
  WrappedCommand(std::vector<std::string> command, const Options& options);

  /// The knobs found in the command, its environment and its config files, with the user's own values.
  [[nodiscard]] std::vector<Knob> knobs() const;
  /// False if the trainer could not resume on fewer ranks.
  [[nodiscard]] bool allows_fewer_ranks() const;

  /// Throws Error.
  [[nodiscard]] Launch prepare(const LaunchRequest& request) const;
  /// Once no process of the attempt is left. It also puts back what prepare() hid from the trainer. Throws Error.
  [[nodiscard]] WrappedResult end_attempt(const LaunchRequest& request, const policies::Evidence& evidence) const;
  /// It changes nothing, so it can watch a run from outside: a request that records no attempt is filled in from the
  /// journal of its run directory.
  [[nodiscard]] std::optional<OwnCheckpoint> newest_checkpoint(LaunchRequest request) const;

  /// What prepare() would give. It writes no file.
  [[nodiscard]] Launch preview(const LaunchRequest& request) const;
  /// Those that were named, or that the trainer shows signs of.
  [[nodiscard]] std::vector<std::string> presets() const;
  /// How a restart finds its checkpoint. Empty if there is no resume knob.
  [[nodiscard]] std::string describe_resume() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace supervise::supervisor
