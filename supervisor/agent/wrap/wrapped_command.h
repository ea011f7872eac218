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
#include "supervisor/protocol/attempt_plan.h"
#include "supervisor/protocol/membership.h"
#include "supervisor/protocol/reports.h"

namespace supervise::supervisor {

// See resume/saved_files.h.
struct SavedFiles;
enum class Placement;

/// The trainer's command with an attempt's settings applied.
struct Command {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  ///< Set on top of ours.
  std::vector<std::string> edits;                  ///< What differs in the copies of config files.
  // If the hook has to edit the command of a process further down: that command, and what it becomes.
  std::vector<std::string> inside_as_seen = {};
  std::vector<std::string> inside = {};
};

/// An attempt on a single machine, from its plan to its command.
struct Launch : AttemptPlan, Command {};

/// The trainer's command, with what can be adapted in it and how it resumes. It may read and write files.
class WrappedCommand {
 public:
  /// Throws Error for an unknown preset, or a knob that is malformed or cannot be bound.
  WrappedCommand(std::vector<std::string> command, const Options& options);

  /// The knobs found in the command, its environment and its config files, with the user's own values.
  [[nodiscard]] std::vector<Knob> knobs() const;
  /// False if the trainer could not resume on fewer ranks.
  [[nodiscard]] bool allows_fewer_ranks() const;

  /// On the head node: chooses where the attempt resumes, protects the trainer's checkpoints, and gives the settings
  /// for all nodes. Throws Error.
  [[nodiscard]] AttemptPlan plan(const LaunchRequest& request) const;
  /// On every node: edits that node's own command and copies of its config files. Throws Error.
  [[nodiscard]] Command command_with(const std::vector<Setting>& settings, const std::filesystem::path& run_dir,
                                     std::int64_t attempt, const NodeAssignment& node,
                                     const std::optional<Invocation>& seen = {}) const;
  /// Works out the knobs from what the hook has seen. The last two are those with which the attempt was started.
  [[nodiscard]] report::Described interpret(Invocation seen, const std::vector<Setting>& settings,
                                            const std::optional<Invocation>& earlier) const;
  /// Once no process of the attempt is left. It also puts back what plan() hid from the trainer. Throws Error.
  [[nodiscard]] WrappedResult end_attempt(const LaunchRequest& request, const policies::Evidence& evidence,
                                          const std::vector<from_observer::Saved>& saves = {}) const;
  /// It changes nothing, so it can watch a run from outside: a request that records no attempt is filled in from the
  /// journal of its run directory.
  [[nodiscard]] std::optional<OwnCheckpoint> newest_checkpoint(LaunchRequest request) const;
  /// As list_saved_files() and find_placement(). They change nothing either.
  [[nodiscard]] std::vector<SavedFiles> saved_files(const LaunchRequest& request) const;
  [[nodiscard]] Placement placement_of(const std::filesystem::path& entry,
                                       const std::vector<std::filesystem::path>& files,
                                       const SavedCheckpoint& saved) const;

  /// What plan() and command_with() would give on a single machine. It writes no file.
  [[nodiscard]] Launch preview(const LaunchRequest& request) const;
  /// Those that were named, or that the trainer shows signs of.
  [[nodiscard]] std::vector<std::string> presets() const;
  [[nodiscard]] bool sets_python_path() const;
  /// How a restart finds its checkpoint. Empty if there is no resume knob.
  [[nodiscard]] std::string describe_resume() const;

 private:
  struct Parts;
  struct Observed;

  /// The parts as they are with what the hook has seen, if that can be used.
  [[nodiscard]] std::shared_ptr<const Parts> parts_with(const std::optional<Invocation>& seen) const;

  std::shared_ptr<const Parts> parts_;
  std::shared_ptr<Observed> observed_;
};

}  // namespace supervise::supervisor
