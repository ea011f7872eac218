#include "supervisor/scheduler/slurm_job.h"

#include <fmt/format.h>
#include <unistd.h>

#include <initializer_list>
#include <limits>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

/// The numbers above it stand for the batch script, the shell of `salloc` and the like. They may be shown as negative.
constexpr std::int64_t last_step_id = 0xfffffff0;

/// From the first of these variables that is set.
std::optional<std::int64_t> number(std::initializer_list<const char*> names, std::int64_t least = 0,
                                   std::int64_t most = std::numeric_limits<std::int64_t>::max()) {
  for (const char* name : names) {
    const auto text = environment(name);
    if (!text) continue;
    const auto value = policies::parse_integer(policies::trimmed(*text));
    if (value && *value >= least && *value <= most) return value;
    throw Error(fmt::format("{} is '{}', which Slurm would not set", name, *text), "unset it, or leave it to Slurm");
  }
  return std::nullopt;
}

int count(std::initializer_list<const char*> names, int least) {
  return static_cast<int>(number(names, least, std::numeric_limits<int>::max()).value_or(least));
}

std::optional<SlurmStep> current_step() {
  const auto id = number({"SLURM_STEP_ID", "SLURM_STEPID"}, std::numeric_limits<int>::min());
  if (id ? *id < 0 || *id > last_step_id : !environment("SLURM_STEP_NUM_NODES")) return std::nullopt;
  // What is typed into `srun --pty bash` runs on one node. The variable alone may be left over from the submitter.
  if (environment("SLURM_PTY_PORT") && ::isatty(STDIN_FILENO) != 0) return std::nullopt;
  SlurmStep step{.id = id.value_or(0),
                 .nodes = count({"SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"}, 1),
                 .tasks = count({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, 1),
                 .node = count({"SLURM_NODEID"}, 0)};
  for (const char* name : {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"}) {
    if (step.hosts.empty()) step.hosts = environment(name).value_or("");
  }
  return step;
}

}  // namespace

std::optional<SlurmJob> slurm_job() {
  const auto id = number({"SLURM_JOB_ID"});
  if (!id) return std::nullopt;
  const auto array = number({"SLURM_ARRAY_JOB_ID"});
  const auto task = number({"SLURM_ARRAY_TASK_ID"});
  SlurmJob job{.id = *id, .name = array && task ? fmt::format("{}_{}", *array, *task) : std::to_string(*id)};
  job.restarts = count({"SLURM_RESTART_COUNT"}, 0);
  job.nodes = count({"SLURM_JOB_NUM_NODES"}, 1);
  job.end_time = number({"SLURM_JOB_END_TIME"});
  job.step = current_step();
  return job;
}

}  // namespace supervise::supervisor
