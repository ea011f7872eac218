// What is known to make a change of a knob change results, even though the global batch is kept.
#pragma once

#include <vector>

#include "supervisor/agent/wrap/binding.h"

namespace supervise::supervisor {

/// Sets changes_results and the caveat of each knob that the trainer's script, options or framework give a reason to,
/// unless the user has said `changes-results=false`.
void add_caveats(const Trainer& trainer, std::vector<Binding>& bindings);

/// Whether its DataLoader is likely to refuse to run with no workers.
bool needs_a_loader_worker(const Trainer& trainer);

}  // namespace supervise::supervisor
