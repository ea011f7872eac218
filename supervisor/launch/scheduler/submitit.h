// A job that submitit has submitted. Its client takes the job for ended as soon as a task's result file exists, and its
// own handler of Slurm's warning signal requeues the job. supervise can stand on either side of submitit's process:
//
//     srun supervise -- python -m submitit.core._submit FOLDER     the executor's `python` names supervise
//     srun python -m submitit.core._submit FOLDER                  the function starts it, as a CommandFunction does
//
// In the first case the hook keeps that process from requeueing, and has it put its result aside until the run has
// ended: see _supervise_hook/submitit.py.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/base/system.h"
#include "supervisor/launch/scheduler/slurm_job.h"

namespace supervise::supervisor {

class SubmititJob {
 public:
  /// Empty if submitit has no part in this job.
  static std::optional<SubmititJob> find(const SlurmJob& job, const std::vector<std::string>& command);

  /// Whether submitit's process has started this one.
  [[nodiscard]] bool is_our_parent() const { return is_our_parent_; }
  /// How long before the time limit submitit may get its signal, upon which it kills what its function has started.
  /// It may block for a bounded time.
  [[nodiscard]] Duration earliest_signal() const;
  /// Tells the hook, through our environment, that we will publish this task's result. No thread may be running.
  static void claim_result(const std::vector<std::string>& command);
  /// Gives the client the value that this task's function has returned. Returns what went wrong, if anything. It may
  /// block for a bounded time.
  [[nodiscard]] std::optional<std::string> publish_result() const;
  /// Makes the client's `job.result()` raise this task's last traceback and `message`, unless the task has a result.
  /// It may block for a bounded time.
  void report_failure(const std::string& message) const;

 private:
  SubmititJob(const SlurmJob& job, const std::string& folder, bool is_our_parent);

  std::filesystem::path script_;
  std::filesystem::path result_;
  bool is_our_parent_;
};

}  // namespace supervise::supervisor
