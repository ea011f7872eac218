#pragma once

#include "supervise/options.h"
#include "supervisor/agent/agent.h"
#include "supervisor/launch/scheduler/job_notes.h"
#include "supervisor/launch/scheduler/slurm_job.h"

namespace supervise::supervisor {

/// Has Slurm run a stopped job again, unless it was cancelled or gets nowhere. Every node calls it, since any may be
/// the only one left, and one of them asks. It blocks for a bounded time, so no event loop may be running.
/// Where scontrol fails, as in a container, it leaves the requeue to a batch script that has offered to do it.
/// Returns false if it falls to this node to say that the job ends here.
[[nodiscard]] bool requeue(const SlurmJob& job, const JobNotes& notes, const Options& options, const Agent& agent);

/// Whether Slurm shows that the job will run again.
[[nodiscard]] bool has_been_requeued(const SlurmJob& job, const Agent& agent);

}  // namespace supervise::supervisor
