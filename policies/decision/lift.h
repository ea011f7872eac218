// When to take remedies back. Like a decision on a failure, it is a pure function.
#pragma once

#include <string>
#include <vector>

#include "supervise/policy.h"

namespace supervise::policies {

struct LiftDecision {
  std::vector<Change> changes;
  std::string overruled = {};  ///< Why the program's own policy was not followed, if it was not.
};

/// Asks the program's own policy, if it has one, and then default_lift().
LiftDecision decide_lift(const GoodStretch& stretch, const LiftPolicy& custom);

/// Each change must name one of the knobs.
bool can_change_in_place(const std::vector<Knob>& knobs, const std::vector<Change>& changes);

}  // namespace supervise::policies
