#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace supervise::supervisor {

/// The tasks that one `srun` started.
struct SlurmStep {
  std::int64_t id = 0;
  int nodes = 1;
  int tasks = 1;
  int node = 0;  ///< This one's place in `hosts`.
  std::string hosts;
  int task = 0;        ///< This one's number among all tasks.
  int local_task = 0;  ///< And among those of its node.
  int local_tasks = 1;
};

/// What Slurm's environment says of the job that this process is in.
struct SlurmJob {
  std::int64_t id = 0;  ///< It stays the same after a requeue, and each task of an array has its own.
  std::string name;     ///< For scontrol, to which the `id` of one task of an array means the whole array.
  std::int64_t restarts = 0;
  int nodes = 1;
  std::optional<std::int64_t> end_time;  ///< In Unix seconds, as planned at the start. Old releases do not give it.
  std::optional<SlurmStep> step;         ///< Empty in a batch script or an interactive shell.
  /// This process is a line of a script that Slurm started. With proctrack/cgroup, Slurm's default, only that script
  /// gets the signals to stop, and all that it has started is killed as soon as it ends.
  bool under_script = false;
};

/// Empty outside Slurm. Throws Error for a variable that makes no sense.
std::optional<SlurmJob> slurm_job();

/// Whether Slurm has bound this task to GPUs of its own, or shows it only one.
bool sees_only_own_gpus();

}  // namespace supervise::supervisor
