// Decides what to do about a diagnosed failure: restart, perhaps with other knobs, give up, or requeue.
//
// A decision is a pure function of the Situation: the diagnosis, the knobs, and the run's earlier failures. No state is
// kept between calls. Each call works out from the history which remedies have been tried, so a supervisor that was
// killed and started again decides the same.
//
//   default_policy.cc  The response to each cause.
//   memory.h           The search for knobs with which the run fits in memory.
//   remedies.h         The arithmetic of one step on a knob, which keeps the global batch where it can.
//   recipe.h           Which changes of knobs can change the results.
//   regression.h       Remedies that broke the trainer, and must be undone.
//   lift.h             When to take remedies back.
//   history.h          The views of earlier failures that the others use.
#pragma once

#include <string>
#include <vector>

#include "policies/decision/remedies.h"
#include "supervise/policy.h"

namespace supervise::policies {

/// Asks the program's custom policy, if it has one, and then the default policy. It gives up after `max_restarts`
/// restarts without progress. A custom policy that throws, names an unknown knob, goes below a floor, or goes against
/// --no-adapt or --keep-recipe is overruled, and the reason says so.
Decision decide(const Situation& situation, int max_restarts, const Policy& custom = {});

/// One line for each knob that differs, such as "--batch-size: 32 -> 16 (can change results: WHY)".
std::vector<std::string> describe_changes(const std::vector<Knob>& before, const std::vector<Knob>& after);

}  // namespace supervise::policies
