#pragma once

#include <optional>
#include <string>
#include <vector>

#include "policies/knobs/knob_spec.h"
#include "supervisor/agent/wrap/rewrite.h"
#include "supervisor/agent/wrap/trainer.h"

namespace supervise::supervisor {

/// A knob, and the place that the trainer takes its value from.
struct Binding {
  Knob knob;
  policies::KnobSpec spec;           ///< Its target is spelt as the command spells it.
  std::optional<std::string> given;  ///< The user's own text there, such as "[2,1]".
  bool follows_ranks = false;        ///< It repeats -n, so it changes with that rather than being a knob of its own.
  bool is_assumed = false;           ///< It is an accumulation whose value is unknown, and taken to be 1.
};

/// Finds the knob's present value. `known_default` is what the trainer is known to use when it is not told.
/// Throws Error if the spec cannot apply to this trainer.
Binding bind(const Trainer& trainer, policies::KnobSpec spec, std::optional<std::int64_t> known_default = {});
/// Like bind(), but returns nothing if the spec does not fit. It is for detected knobs, where that is no mistake of the
/// user's.
std::optional<Binding> try_bind(const Trainer& trainer, const policies::KnobSpec& spec,
                                std::optional<std::int64_t> known_default = {});

bool has_role(const std::vector<Binding>& bindings, Role role);

/// Tells the trainer the value, in the form that the user gave theirs.
void apply(const Binding& binding, std::int64_t value, Rewrite& rewrite);

/// All the knobs: the user's specs, then the presets', then those recognised by name. One at most is a resume knob.
/// `left_out` receives warnings that say why something which looks like a knob is none. Throws Error for a spec of the
/// user's that is malformed, cannot be bound, or names a key that cannot be changed alone in a copy of its file.
std::vector<Binding> find_bindings(const Trainer& trainer, const std::vector<std::string>& specs,
                                   std::vector<std::string>* left_out = nullptr);

/// False if the model, its checkpoints or its data are known to depend on the number of ranks.
bool can_resume_on_fewer_ranks(const Trainer& trainer);

}  // namespace supervise::supervisor
