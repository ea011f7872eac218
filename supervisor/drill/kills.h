// When a drill strikes.
#pragma once

#include <cstdint>

#include "supervisor/drill/trial.h"
#include "supervisor/wrap/wrapped_command.h"

namespace supervise::drill {

/// A snapshot interval for a job of so many steps. It is odd, so that it seldom falls in with epochs or evaluations,
/// where a trainer that forgets something may still resume correctly.
std::int64_t interval_for(std::int64_t steps);

/// Kills a rank, the whole job, and another rank, as far as `planned`, each once there is something new to resume from.
/// A job that is too quick escapes some. Returns how many were sent, when the trial has ended.
int disturb_linked(Trial& trial, std::int64_t steps, int planned);

/// Kills the trainer once, when it has written a checkpoint of its own. Returns that, when the trial has ended.
std::optional<supervisor::OwnCheckpoint> disturb_wrapped(Trial& trial, const supervisor::WrappedCommand& wrapped,
                                                         std::optional<int> ranks);

}  // namespace supervise::drill
