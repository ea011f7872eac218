#include "supervisor/launch/scheduler/placement.h"

#include <fmt/format.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>

#include "supervise/error.h"
#include "supervisor/base/units.h"
#include "supervisor/launch/scheduler/host_list.h"
#include "supervisor/launch/scheduler/kubernetes.h"
#include "supervisor/launch/scheduler/scontrol.h"
#include "supervisor/launch/scheduler/slurm_job.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {
namespace {

constexpr int torchrun_port = 29500;

/// Jobs and steps may share a node, and a port that was taken should not be tried again after a requeue. The range lies
/// below torchrun's ports and those that the kernel hands out.
int port_of(const SlurmJob& job, const SlurmStep& step) {
  constexpr std::int64_t first = 17000;
  constexpr std::int64_t count = 12000;
  constexpr std::int64_t step_stride = 4099;
  constexpr std::int64_t restart_stride = 1021;
  return static_cast<int>(first + (job.id % count + step.id * step_stride + job.restarts * restart_stride) % count);
}

/// Slurm's name for a node need not be a host name. The controller is asked only then, since every node would ask.
std::string address_of(const std::string& node) {
  if (addrinfo* found = nullptr; ::getaddrinfo(node.c_str(), nullptr, nullptr, &found) == 0) {
    ::freeaddrinfo(found);
    return node;
  }
  const std::string address = ask_slurm({"show", "node", node}).field("NodeAddr");
  return address.empty() ? node : address;
}

/// Whether the user has named a node of the step, other than its first, as the master.
bool names_a_later_node(const std::string& master, const SlurmStep& step) {
  if (step.hosts.empty()) return false;
  const std::vector<std::string> hosts = expand_hosts(step.hosts);
  const auto is_master = [&](const std::string& host) { return (master + '.').starts_with(host + '.'); };
  return !is_master(hosts.front()) && std::ranges::any_of(hosts, is_master);
}

void place_in_step(Cluster& cluster, const SlurmJob& job, const SlurmStep& step) {
  const bool placed_by_hand = cluster.nodes == 1 || (cluster.nodes && cluster.node_rank);
  if (step.tasks > step.nodes && !placed_by_hand) {
    throw Error(fmt::format("srun started {} tasks on {}, but one supervise starts all the ranks of a node", step.tasks,
                            counted(step.nodes, "node")),
                "use --ntasks-per-node=1, and give that task all the CPUs and GPUs; for separate runs, --standalone");
  }
  cluster.nodes = cluster.nodes.value_or(step.nodes);
  if (cluster.nodes == 1) return;
  if (step.nodes < cluster.min_nodes.value_or(*cluster.nodes) || (!cluster.min_nodes && step.nodes > cluster.nodes)) {
    // With an address, the other nodes may be in other steps or jobs.
    if (!cluster.master_addr.empty()) return;
    throw Error(fmt::format("--nnodes is {}, but srun started this on {}", cluster.min_nodes.value_or(*cluster.nodes),
                            step.nodes),
                "leave --nnodes out, or name node 0 with --master-addr");
  }
  if (!cluster.node_rank && (cluster.master_addr.empty() || !names_a_later_node(cluster.master_addr, step)))
    cluster.node_rank = step.node;
  if (cluster.master_addr.empty()) cluster.master_addr = address_of(expand_hosts(step.hosts).front());
  cluster.master_port = cluster.master_port.value_or(port_of(job, step));
  if (cluster.id.empty()) cluster.id = fmt::format("slurm-{}.{}.{}", job.id, job.restarts, step.id);
}

void place_in_job(Options& options, const std::vector<std::string>& command, const SlurmJob& job) {
  if (job.step) {
    place_in_step(options.cluster, job, *job.step);
  } else if (job.nodes > 1 && options.ranks && !options.cluster.nodes) {
    write_all(STDERR_FILENO, fmt::format("supervise: warning: this uses 1 of the job's {} nodes\n"
                                         "  hint: to use them all, write `srun supervise`\n",
                                         job.nodes));
  }
  // A requeued script runs again from its top. Naming the directory keeps a run that has finished from starting over.
  std::error_code ignored;
  if (job.restarts > 0 && options.run_dir.empty() && std::filesystem::exists(default_run_dir(command), ignored))
    options.run_dir = default_run_dir(command);
}

}  // namespace

Options placed(Options options, const std::vector<std::string>& command) {
  Cluster& cluster = options.cluster;
  if (const auto job = slurm_job()) {
    place_in_job(options, command, *job);
  } else if (const auto index = completion_index()) {
    if (cluster.nodes > 1 && !cluster.node_rank) cluster.node_rank = index;
    if (options.fresh && cluster.id.empty()) {
      throw Error("--fresh would start the run over each time that this pod is replaced",
                  "give the Job's uid as --rdzv-id, as examples/cluster/job.yaml does, or use a new --run-dir");
    }
  }
  cluster.nodes = cluster.nodes.value_or(1);
  if (!options.ranks && cluster.min_nodes && cluster.min_nodes != cluster.nodes) {
    throw Error("a range of --nnodes needs -n, since a launcher would not learn that the number of nodes has changed",
                "give -n, the ranks on each node, and run the trainer without its launcher");
  }
  if (!options.ranks || cluster.nodes == 1) cluster.min_nodes.reset();
  // The numbers of an elastic run's spares lie past its size.
  if (!cluster.min_nodes && cluster.node_rank >= cluster.nodes) {
    throw Error(fmt::format("this is node {}, but --nnodes is {}", *cluster.node_rank, *cluster.nodes),
                "nodes are numbered from 0, and each needs the same --nnodes");
  }
  if (cluster.nodes == 1) return options;
  if (cluster.master_port == 0) throw Error("the other nodes cannot find port 0", "give node 0 a fixed port");
  if (cluster.master_addr.empty()) cluster.master_addr = "127.0.0.1";
  cluster.master_port = cluster.master_port.value_or(torchrun_port);
  return options;
}

}  // namespace supervise::supervisor
