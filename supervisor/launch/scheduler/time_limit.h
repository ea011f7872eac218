#pragma once

#include <optional>

#include "supervisor/agent/agent.h"
#include "supervisor/launch/scheduler/scontrol.h"
#include "supervisor/launch/scheduler/slurm_job.h"

namespace supervise::supervisor {

/// Stops the node, with SIGALRM, in time to save before the job's time limit. The limit may be changed and the job
/// suspended, so it asks Slurm now and then, and once more before it acts. A preemption brings the end
/// forward to that of its GraceTime, so that stops the node too.
class TimeLimit {
 public:
  /// `parent_leaves` is for a supervisor that Slurm does not signal, and whose parent ends it so long before the limit.
  TimeLimit(const SlurmJob& job, Duration stop_timeout, Agent& agent, std::optional<Duration> parent_leaves = {});

 private:
  void tick();
  void on_answer(const Answer& answer);

  std::int64_t job_id_;
  std::string job_name_;
  Duration margin_;
  Duration parent_leaves_;
  bool gets_signals_;  ///< Slurm tells this process of a preemption.
  Agent& agent_;
  Time began_ = Clock::now();
  std::optional<Time> end_;
  Time next_question_ = began_;
  std::optional<Scontrol> question_;
  EventLoop::Subscription answered_;
  EventLoop::Subscription ticks_;
};

}  // namespace supervise::supervisor
