// From the evidence of a failed attempt to the journal's record of it: the diagnosis, and the decision on what to do.
// policies/ does both. This adds what only the coordinator knows.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "supervisor/coordinator/elasticity.h"
#include "supervisor/coordinator/knob_set.h"
#include "supervisor/coordinator/restart_strategy.h"

namespace supervise::supervisor {

struct NodeLoss {
  int node = 0;
  report::Lost lost;
  /// The attempt had failed already, or needed that node no more.
  bool blameless = false;
};

/// The nodes that an elastic run is to go on without, although they are still there.
struct Exclusion {
  std::set<int> nodes = {};
  std::string why = {};
};

struct Judgement {
  event::Failure failure;
  std::optional<event::Skipped> skipped = {};
  Exclusion exclusion = {};
};

/// `members` is null for an attempt that was killed together with its supervisor. With a `loss`, the memory evidence
/// must be the lost node's.
Judgement judge_failure(const Run& run, const KnobSet& knobs, RestartStrategy& strategy, const AttemptResult& result,
                        const Membership* members, const std::optional<NodeLoss>& loss, const Elasticity& elasticity);

}  // namespace supervise::supervisor
