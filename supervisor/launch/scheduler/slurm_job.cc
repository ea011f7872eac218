#include "supervisor/launch/scheduler/slurm_job.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <limits>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/base/numbers.h"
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
    const auto value = parse_integer(policies::trimmed(*text));
    if (value && *value >= least && *value <= most) return value;
    throw Error(fmt::format("{} is '{}', which Slurm would not set", name, *text), "unset it, or leave it to Slurm");
  }
  return std::nullopt;
}

int count(std::initializer_list<const char*> names, int least) {
  return static_cast<int>(number(names, least, std::numeric_limits<int>::max()).value_or(least));
}

/// A link in /proc of the task, which is the process that Slurm itself started: this one, or an ancestor. It is empty
/// if the task cannot be seen, as from inside a container.
std::filesystem::path task_link(const char* name) {
  std::error_code unseen;
  const std::int64_t pid = number({"SLURM_TASK_PID"}).value_or(0);
  return std::filesystem::read_symlink(fmt::format("/proc/{}/{}", pid, name), unseen);
}

std::optional<bool> task_has_terminal() {
  const std::filesystem::path input = task_link("fd/0");
  return input.empty() ? std::nullopt : std::optional(input.parent_path() == "/dev/pts");
}

/// Other wrappers, such as a container's runtime, pass signals on.
bool task_is_shell() { return task_link("exe").string().ends_with("sh"); }

/// What is started from the shell of `srun --pty`, also by nohup or from a script, runs on one node. The variable alone
/// does not show that, since a job that was submitted from such a shell inherits it.
bool is_interactive(const SlurmStep& step) {
  if (!environment("SLURM_PTY_PORT")) return false;
  return ::isatty(STDIN_FILENO) != 0 || task_has_terminal().value_or(step.tasks > step.nodes);
}

/// How many tasks the step has on this node. Slurm lists them for all nodes: "4(x2),3" stands for 4, 4 and 3.
int count_local_tasks(const SlurmStep& step) {
  const char* name = environment("SLURM_STEP_TASKS_PER_NODE") ? "SLURM_STEP_TASKS_PER_NODE" : "SLURM_TASKS_PER_NODE";
  const auto list = environment(name);
  if (!list) return (step.tasks - 1) / step.nodes + 1;
  std::int64_t nodes = 0;
  for (const std::string& entry : policies::split(*list, ',')) {
    const std::size_t times = entry.ends_with(')') ? entry.find("(x") : entry.npos;
    const auto tasks = parse_integer<int>(entry.substr(0, times));
    const auto repeats =
        times == entry.npos ? 1 : parse_integer<int>(entry.substr(times + 2, entry.size() - times - 3));
    if (tasks < 1 || repeats < 1) break;
    nodes += *repeats;
    if (nodes > step.node) return *tasks;
  }
  throw Error(fmt::format("{} is '{}', which does not count the tasks of node {}", name, *list, step.node),
              "unset it, or leave it to Slurm");
}

std::optional<SlurmStep> current_step() {
  const auto id = number({"SLURM_STEP_ID", "SLURM_STEPID"}, std::numeric_limits<int>::min());
  if (id ? *id < 0 || *id > last_step_id : !environment("SLURM_STEP_NUM_NODES")) return std::nullopt;
  SlurmStep step{.id = id.value_or(0),
                 .nodes = count({"SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"}, 1),
                 .tasks = count({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, 1),
                 .node = count({"SLURM_NODEID"}, 0)};
  for (const char* name : {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"}) {
    if (step.hosts.empty()) step.hosts = environment(name).value_or("");
  }
  if (is_interactive(step)) return std::nullopt;
  step.task = environment("SLURM_PROCID") ? count({"SLURM_PROCID"}, 0) : step.node;
  if (step.tasks > step.nodes) {
    step.local_task = count({"SLURM_LOCALID"}, 0);
    step.local_tasks = count_local_tasks(step);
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
  job.under_script = task_is_shell() && task_has_terminal() == false;
  return job;
}

bool sees_only_own_gpus() {
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
    const auto devices = environment(name);
    // These two stand for no GPU at all.
    if (!devices || devices == "NoDevFiles" || devices == "-1") continue;
    const auto visible = std::ranges::count(*devices, ',') + 1;
    // The number may follow a type, as in "a100:2".
    const std::string bound = environment("SLURM_GPUS_PER_TASK").value_or("");
    return visible == 1 || visible == parse_integer<int>(bound.substr(bound.rfind(':') + 1));
  }
  return false;
}

}  // namespace supervise::supervisor
