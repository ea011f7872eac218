// What is known to make a change of a knob change results, even though the global batch is kept.
#pragma once

#include <vector>

#include "supervisor/agent/wrap/binding.h"

namespace supervise::supervisor {

/// Marks the knob as changing results, for this reason, unless the user has said `changes-results=false`.
void add_caveat(Binding& binding, std::string_view caveat);

/// Adds a caveat to each knob for which the trainer's script, options or framework give a reason.
void add_caveats(const Trainer& trainer, std::vector<Binding>& bindings);

/// Whether its DataLoader is likely to refuse to run with no workers.
bool needs_a_loader_worker(const Trainer& trainer);

}  // namespace supervise::supervisor
