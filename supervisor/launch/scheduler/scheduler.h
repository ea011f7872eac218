#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "supervise/options.h"
#include "supervisor/agent/agent.h"
#include "supervisor/launch/scheduler/slurm_job.h"
#include "supervisor/launch/scheduler/submitit.h"
#include "supervisor/launch/scheduler/time_limit.h"

namespace supervise::supervisor {

/// How this supervisor's part in a run has ended. All nodes that are still in touch have the same.
struct Outcome {
  int exit_code = 0;
  std::optional<int> signal;  ///< That asked for the stop, on any node. SIGALRM stands for the time limit.
  std::string message;        ///< A few lines for people, with secrets redacted.
};

/// Names the job of a scheduler, in which --fresh counts only once. Empty outside one. Throws Error.
std::string scheduler_job(const Options& options);

/// What each node does for the scheduler that started it.
class Scheduler {
 public:
  /// Calls `agent.stop(SIGALRM)` when the job's time limit is near.
  Scheduler(const Options& options, std::filesystem::path run_dir, Agent& agent);

  /// Options::fresh, but only once in a job that its scheduler starts again. For the owner, just before it opens the
  /// run. Throws.
  [[nodiscard]] bool starts_fresh() const;

  [[nodiscard]] bool is_slurm() const { return slurm_.has_value(); }

  /// Once the event loop has ended. It may block for a bounded time.
  void conclude(const Outcome& outcome);

 private:
  void report_to_submitit(const Outcome& outcome) const;

  const Options& options_;
  std::filesystem::path run_dir_;
  Agent& agent_;
  std::optional<SlurmJob> slurm_;
  std::optional<SubmititJob> submitit_;
  std::optional<TimeLimit> time_limit_;
};

}  // namespace supervise::supervisor
