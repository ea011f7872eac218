// When a drill sends its kills. A linked trainer is told a step at which to save and wait, called a halt, so that even
// a fast job cannot finish before its kill.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/state/snapshot.h"
#include "supervisor/agent/wrap/wrapped_command.h"
#include "supervisor/cli/drill/trial.h"

namespace supervise::drill {

/// A snapshot interval for a job of so many steps. It is odd, so that it seldom falls in with epochs or evaluations,
/// where a trainer that forgets something may still resume correctly.
std::int64_t interval_for(std::int64_t steps);

/// Chooses a halt for each kill. There are three, or fewer in a job of very few steps.
std::vector<std::int64_t> halts_for(std::int64_t steps);

/// Kills a rank, the whole job, and another rank, each once a step past the previous halt is on disk. The trial must
/// have begun with the first halt. Returns how many kills were sent, when the trial has ended.
int inject_kills(Trial& trial, std::span<const std::int64_t> halts);

/// Kills a rank once the step at which the trial halts is on disk, and returns that checkpoint. The trace starts anew,
/// so that it holds only what the restarted ranks do.
std::optional<checkpoint::SnapshotInfo> kill_at_halt(Trial& trial, std::int64_t halt);

/// The newest checkpoint that a wrapped trainer has written in this run.
std::optional<supervisor::OwnCheckpoint> last_saved(const supervisor::WrappedCommand& wrapped,
                                                    const std::filesystem::path& run_dir, std::optional<int> ranks);

/// Kills the trainer when it has written a checkpoint of its own, and returns that.
std::optional<supervisor::OwnCheckpoint> kill_after_save(Trial& trial, const supervisor::WrappedCommand& wrapped,
                                                         std::optional<int> ranks);

}  // namespace supervise::drill
