// When a drill strikes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "supervisor/drill/trial.h"
#include "supervisor/wrap/wrapped_command.h"

namespace supervise::drill {

/// A snapshot interval for a job of so many steps. It is odd, so that it seldom falls in with epochs or evaluations,
/// where a trainer that forgets something may still resume correctly.
std::int64_t interval_for(std::int64_t steps);

/// For each kill, the step that the job cannot pass without it. There are three, or fewer in a job of very few steps.
std::vector<std::int64_t> halts_for(std::int64_t steps);

/// Kills a rank, the whole job, and another rank, each once a step beyond the halt before is on disk. The trial must
/// have begun with the first halt. Returns how many kills were sent, when the trial has ended.
int disturb_linked(Trial& trial, std::span<const std::int64_t> halts);

/// Kills the trainer once, when it has written a checkpoint of its own. Returns that, when the trial has ended.
std::optional<supervisor::OwnCheckpoint> disturb_wrapped(Trial& trial, const supervisor::WrappedCommand& wrapped,
                                                         std::optional<int> ranks);

}  // namespace supervise::drill
