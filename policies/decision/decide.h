#pragma once

#include <string>
#include <vector>

#include "policies/decision/remedies.h"
#include "supervise/policy.h"

namespace supervise::policies {

/// Asks the program's own policy, if any, and then the default one. It gives up after `max_restarts` restarts without
/// progress. An own policy that throws, names an unknown knob, passes a floor or goes against --no-adapt or
/// --keep-recipe is overruled, and the reason says so.
Decision decide(const Situation& situation, int max_restarts, const Policy& custom = {});

/// One line for each knob that differs, such as "--batch-size: 32 -> 16 (can change results: WHY)".
std::vector<std::string> describe_changes(const std::vector<Knob>& before, const std::vector<Knob>& after);

}  // namespace supervise::policies
