// The knobs that neither the user nor a preset names, which are found by the names of the trainer's options.
#pragma once

#include <optional>
#include <vector>

#include "supervisor/agent/wrap/binding.h"

namespace supervise::supervisor {

/// From the options that the command gives.
std::vector<Binding> recognise_given(const Trainer& trainer);

/// An accumulation or resume option that the script declares and the command does not give. Nothing unless there is
/// just one, and its default and its meaning are clear.
std::optional<Binding> recognise_declared(const Trainer& trainer, Role role);

/// The knob of this role in Hydra's composed config, or in a config file that the command names, if there is just one.
std::optional<Binding> recognise_configured(const Trainer& trainer, Role role);

}  // namespace supervise::supervisor
