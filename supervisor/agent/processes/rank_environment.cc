#include "supervisor/agent/processes/rank_environment.h"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <deque>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor {

int fresh_port() {
  constexpr std::size_t remembered = 256;
  static std::deque<int> used;
  // Each stays bound until the end, so that the kernel offers another.
  std::vector<Descriptor> probes;
  for (;;) {
    const int probe =
        probes.emplace_back(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "find a free port")).get();
    sockaddr_in address{.sin_family = AF_INET};
    socklen_t size = sizeof address;
    checked(::bind(probe, reinterpret_cast<sockaddr*>(&address), size), "find a free port");
    checked(::getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size), "find a free port");
    const int port = ntohs(address.sin_port);
    if (std::ranges::count(used, port) > 0) continue;
    used.push_back(port);
    if (used.size() > remembered) used.pop_front();
    return port;
  }
}

std::filesystem::path error_file(const std::filesystem::path& attempt_folder, int rank) {
  return attempt_folder / fmt::format("rank-{}.error.json", rank);
}

namespace {

/// PyTorch 2.9 added the second name, and reads it only if the first is unset.
std::string allocator_variable(const Environment& variables) {
  const bool only_new = variables.contains("PYTORCH_ALLOC_CONF") && !variables.contains("PYTORCH_CUDA_ALLOC_CONF");
  return only_new ? "PYTORCH_ALLOC_CONF" : "PYTORCH_CUDA_ALLOC_CONF";
}

}  // namespace

bool may_expand_segments(const Environment& variables) {
  const auto given = variables.find(allocator_variable(variables));
  const auto mentions = [&](const char* word) { return given->second.find(word) != std::string::npos; };
  return given == variables.end() || (!mentions("expandable_segments") && !mentions("cudaMallocAsync"));
}

Environment pool_environment(Environment base, const Environment& settings, const order::Start& start,
                             const Options& options) {
  for (const auto& [name, value] : settings) base[name] = value;
  // Without the first, a SIGKILL loses Python's last lines; without the second, a crash has no location.
  base.emplace("PYTHONUNBUFFERED", "1");
  base.emplace("PYTHONFAULTHANDLER", "1");
  if (start.expandable_segments && may_expand_segments(base)) {
    std::string& value = base[allocator_variable(base)];
    value += value.empty() ? "expandable_segments:True" : ",expandable_segments:True";
  }
  if (start.master_port) base["MASTER_PORT"] = std::to_string(*start.master_port);
  if (start.own_ranks) return base;

  const NodeAssignment& assignment = start.assignment;
  base["WORLD_SIZE"] = base["ROLE_WORLD_SIZE"] = std::to_string(assignment.world_size);
  // To a trainer a node is a machine, however many supervisors share it.
  const auto& task = options.cluster.task;
  base["LOCAL_WORLD_SIZE"] = std::to_string(task ? task->local_ranks : assignment.processes);
  base["GROUP_RANK"] = std::to_string(task ? task->machine : assignment.index);
  base["GROUP_WORLD_SIZE"] = std::to_string(task ? task->machines : assignment.nodes);
  base["LOCAL_RANK"] = std::to_string(task && !task->has_own_gpus ? task->local_rank : 0);
  base["ROLE_NAME"] = options.role;
  base["MASTER_ADDR"] = start.master_addr;
  base["TORCHELASTIC_RESTART_COUNT"] = std::to_string(start.restarts);
  base["TORCHELASTIC_MAX_RESTARTS"] = std::to_string(options.max_restarts);
  base["TORCHELASTIC_RUN_ID"] = start.run_id;
  base["TORCHELASTIC_USE_AGENT_STORE"] = "False";
  base.emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (assignment.processes > 1) base.emplace("OMP_NUM_THREADS", "1");
  return base;
}

Environment rank_environment(Environment pool, const NodeAssignment& assignment, int local_rank,
                             const std::filesystem::path& attempt_folder) {
  const int rank = assignment.first_rank + local_rank;
  pool["RANK"] = pool["ROLE_RANK"] = std::to_string(rank);
  // The pool's own value is that of its first rank. It is above 0 only for a task of srun, which has no second one.
  if (local_rank > 0) pool["LOCAL_RANK"] = std::to_string(local_rank);
  pool["TORCHELASTIC_ERROR_FILE"] = error_file(attempt_folder, rank);
  return pool;
}

}  // namespace supervise::supervisor
