// What to do about a failure. A policy is a pure function of the Situation, which the journal can rebuild, so it
// decides the same after the supervisor itself has been killed and started again.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervise/diagnosis.h"

namespace supervise {

enum class Role {
  batch,         ///< Samples (or tokens) that one rank works on at once.
  accumulation,  ///< Micro-batches in one update.
  eval_batch,
  local_eval,  ///< 1 when each rank evaluates its own share and gathers nothing large.
  cap,         ///< A limit on the work that one sample may cause.
  loader_workers,
  ranks,
  resume,      ///< Where the trainer is told which checkpoint to load. It has no value to adapt.
  slots,       ///< The most snapshot slots that the supervisor may hold: 2, 1 or 0.
  open_files,  ///< The ranks' soft limit on open files.
  // These three are switches, as local_eval is: 1 saves memory.
  gradient_checkpointing,  ///< Activations are computed again in the backward pass, rather than kept.
  eval_offload,            ///< Evaluation moves each batch's outputs off the GPU.
  expandable_segments,     ///< That setting of PyTorch's CUDA allocator.
};

/// The names used by --knob and in config files, such as "eval-batch".
std::string_view to_string(Role role);
std::optional<Role> parse_role(std::string_view name);

/// A setting that a remedy may change.
struct Knob {
  std::string name;
  Role role = Role::cap;
  std::optional<std::int64_t> value = {};  ///< Empty while it is unset.
  std::optional<std::int64_t> first = {};  ///< What an unset knob becomes when first used; for open_files, the most.
  std::int64_t floor = 1;
  bool changes_results = false;  ///< Another value may change what is trained or measured, or is not known not to.
  /// For a batch knob: the trainer itself keeps the global batch, whatever this value and the number of ranks.
  bool keeps_global_batch = false;
  /// Why it changes results, such as "the model has BatchNorm layers". Without changes_results, a lesser effect that a
  /// restart mentions.
  std::string caveat = {};
  std::string label = {};  ///< What the trainer's user calls this setting, if that is not its name.
  bool in_place = false;   ///< The trainer can take another value between two steps, with no restart.

  bool operator==(const Knob&) const = default;
};

struct Change {
  std::string knob;
  std::optional<std::int64_t> value;  ///< Empty unsets it.

  bool operator==(const Change&) const = default;
};

enum class Action {
  restart,
  give_up,  ///< Exit with the failure's own code.
  requeue,  ///< Exit 75, for a scheduler or a person to run the command again.
};

struct Decision {
  Action action = Action::restart;
  std::vector<Change> changes = {};
  bool roll_back = false;   ///< Resume from the checkpoint before the one that the failed attempt would leave.
  std::string reason = {};  ///< Shown to the user.
  std::chrono::milliseconds wait = {};  ///< Before the restart.
  bool skip_batch = false;              ///< Leave out the batch that it failed on. It needs Situation::skips_left.
};

/// An earlier failure of this run, and what was done about it.
struct PastFailure {
  Diagnosis diagnosis;
  bool made_progress = false;
  std::vector<Knob> knobs;  ///< As they were when it failed.
  Decision decision;
};

struct Situation {
  Diagnosis diagnosis;
  /// The attempt reached a new highest durable step or, for a wrapped trainer, saved a newer checkpoint or ran long.
  bool made_progress = false;
  std::vector<Knob> knobs;
  std::vector<PastFailure> history;       ///< Oldest first.
  bool adapt = true;                      ///< False under --no-adapt: no knob may change.
  std::optional<int> restarts_left = {};  ///< How many more restarts without progress are allowed.
  bool keep_recipe = false;               ///< True under --keep-recipe: no remedy may change results.
  int skips_left = 0;               ///< Of --skip-batches. It is 0 if this failure has no batch that can be skipped.
  std::vector<Change> lifted = {};  ///< What would put back the remedies that were last lifted, if any were.
};

/// Returns nothing to leave the decision to default_policy(). The limit on restarts applies whatever it returns.
using Policy = std::function<std::optional<Decision>(const Situation&)>;

/// The built-in responses, which docs/policies.md lists.
Decision default_policy(const Situation& situation);

/// A run that is training with adapted knobs, and has not failed for a while.
struct GoodStretch {
  std::vector<Knob> knobs;      ///< With the values in force.
  std::vector<Knob> own_knobs;  ///< The same, with the user's own values.
  std::vector<PastFailure> history = {};
  std::int64_t steps = 0;  ///< Both count from the attempt's first step, or from the last lift.
  std::chrono::milliseconds duration = {};
  std::chrono::milliseconds start_up = {};  ///< How long the attempt took to reach its first step.
  std::optional<std::chrono::milliseconds> time_left = {};
  int failed_lifts = 0;     ///< How often the run has needed a remedy again after a lift.
  bool may_restart = true;  ///< False if a restart is not known to be exact. Only Knob::in_place may then change.
};

/// Says which remedies to lift now, and is asked about once a second. An empty list keeps them all. Returns nothing to
/// leave it to default_lift().
using LiftPolicy = std::function<std::optional<std::vector<Change>>(const GoodStretch&)>;

std::vector<Change> default_lift(const GoodStretch& stretch);

}  // namespace supervise
