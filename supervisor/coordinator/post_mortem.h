// Diagnoses of a failed attempt, which add what only the run loop knows to what its evidence says.
#pragma once

#include "supervisor/coordinator/attempt.h"
#include "supervisor/coordinator/commands.h"

namespace supervise::supervisor {

/// `ranks` is the value of that knob.
Diagnosis diagnose_attempt(const Run& run, const Attempt& attempt, std::optional<int> ranks,
                           const policies::Evidence& evidence);

/// For an attempt that was killed together with its supervisor.
Diagnosis diagnose_recovered(const Run& run, policies::Evidence evidence);

/// The memory evidence must be the lost node's.
Diagnosis diagnose_loss(const Run& run, const NodeLoss& loss, bool made_progress, std::optional<int> ranks,
                        policies::Evidence evidence);

}  // namespace supervise::supervisor
