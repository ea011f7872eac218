#pragma once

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

namespace supervise::supervisor {

/// One of the trainer's own complete checkpoints.
struct OwnCheckpoint {
  std::filesystem::path path;
  std::optional<std::int64_t> step;
  std::int64_t order = 0;  ///< Larger for a newer one.
};

/// What the next attempt needs from its command.
struct LaunchRequest {
  std::int64_t attempt = 1;                     ///< Counts from 1 over the whole life of the run directory.
  std::optional<int> ranks;                     ///< On each node.
  std::vector<Knob> knobs;                      ///< With their adapted values. Those of others are passed over.
  std::vector<std::filesystem::path> rejected;  ///< The trainer's checkpoints that must not be resumed from.
  std::filesystem::path run_dir;                ///< Edited copies of config files and checkpoints go in here.
  std::string run_id;                           ///< The same for every attempt of a run.
  bool load_failed = false;                     ///< The last attempt died of a bad checkpoint.
  int nodes = 1;
};

struct Launch {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  ///< Set on top of ours.
  std::optional<OwnCheckpoint> resumes_from;
  /// Where it resumes and how faithfully, such as "from out/checkpoint-40 (same samples)". Empty if unknown.
  std::string resume;
  std::vector<std::string> warnings;
  std::vector<std::string> edits;  ///< What differs in the copies of config files.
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
  [[nodiscard]] std::optional<OwnCheckpoint> newest_checkpoint(const LaunchRequest& request) const;
  /// Why an attempt that exited with 0 had not succeeded: HF Trainer does so after a NaN, and Lightning after SIGTERM.
  [[nodiscard]] std::optional<policies::Finding> hidden_failure(const LaunchRequest& request,
                                                                const policies::Evidence& evidence) const;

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
