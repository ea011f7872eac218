// Workarounds for particular frameworks, where a preset's data (policies/presets/) is not enough.
//
// A Framework is a set of optional hooks, looked up by the preset's name. In the order in which they run: amend_knobs
// once, when the knobs are bound; find_flaw and find_drawback for each checkpoint that might be resumed from; prepare
// before each attempt, once its checkpoint has been chosen; and find_hidden_failure after the attempt.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "policies/presets/preset.h"
#include "supervisor/agent/wrap/rewrite.h"

namespace supervise::supervisor {

/// An attempt that is being prepared.
struct Preparation {
  const Trainer& trainer;
  const LaunchRequest& request;
  std::vector<Knob> knobs;  ///< The trainer's, with their values for this attempt.
  std::int64_t ranks = 1;   ///< On this node, however they are started.
  bool batch_changed = false;
  bool changes_results = false;  ///< Its settings, or an earlier attempt's, are not known to keep the recipe.
  std::optional<OwnCheckpoint> checkpoint;
  std::string checkpoint_argument;                  ///< What the resume knob will be given.
  std::optional<std::filesystem::path> from_given;  ///< With no checkpoint, the one that the command names.
  bool found_earlier = false;                       ///< There are checkpoints that this run did not write, or rejected.
  policies::Fidelity fidelity;
  Rewrite& rewrite;
  std::vector<std::string>& warnings;
  std::vector<std::string>& resume_warnings;

  /// For a warning about the trainer's own resume, which does not hold if it gets a Worker.
  void warn_unless_attached(const std::string& text) {
    warnings.push_back(text);
    resume_warnings.push_back(text);
  }
};

struct Framework {
  /// Changes the preset's knob specs to suit this trainer.
  void (*amend_knobs)(const Trainer&, std::vector<std::string>& specs) = [](const Trainer&, std::vector<std::string>&) {
  };
  /// Why a checkpoint whose files are whole must not be resumed from.
  std::optional<std::string> (*find_flaw)(const std::filesystem::path&) = [](const std::filesystem::path&) {
    return std::optional<std::string>();
  };
  /// Why a sound checkpoint should be resumed from only if there is no other.
  std::optional<std::string> (*find_drawback)(const Trainer&, const std::filesystem::path&) = nullptr;
  void (*prepare)(Preparation&) = [](Preparation&) {};
  /// Why an attempt that exited with 0 had not succeeded, from its newest checkpoint and the tail of its output.
  std::optional<policies::Finding> (*find_hidden_failure)(const std::optional<std::filesystem::path>&,
                                                          std::string_view) = nullptr;
};

Framework framework(const policies::Preset& preset);

Framework hugging_face();
Framework lightning();

/// The NVIDIA GPUs that the trainer can see, or 1 if there is an accelerator of another make.
int count_accelerators(const Trainer& trainer);

}  // namespace supervise::supervisor
