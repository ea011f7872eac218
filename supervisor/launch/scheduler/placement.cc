#include "supervisor/launch/scheduler/placement.h"

#include <fmt/format.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>

#include "supervise/error.h"
#include "supervisor/agent/processes/launchers.h"
#include "supervisor/base/units.h"
#include "supervisor/launch/scheduler/host_list.h"
#include "supervisor/launch/scheduler/kubernetes.h"
#include "supervisor/launch/scheduler/scontrol.h"
#include "supervisor/launch/scheduler/slurm_job.h"
#include "supervisor/protocol/transport/sockets.h"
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

void meet_in_step(Cluster& cluster, const SlurmJob& job, const SlurmStep& step) {
  if (cluster.master_addr.empty()) cluster.master_addr = address_of(expand_hosts(step.hosts).front());
  cluster.master_port = cluster.master_port.value_or(port_of(job, step));
  if (cluster.id.empty()) cluster.id = fmt::format("slurm-{}.{}.{}", job.id, job.restarts, step.id);
}

/// Throws for options that contradict one task for each rank.
void check_fits_tasks(const Options& options, const SlurmStep& step) {
  const Cluster& cluster = options.cluster;
  const std::string started = fmt::format("srun started {} tasks on {}", step.tasks, counted(step.nodes, "node"));
  if (options.ranks > 1) {
    throw Error(fmt::format("{}, and each of them would start {} ranks", started, *options.ranks),
                "leave -n out, so that each task is one rank; or use --ntasks-per-node=1, and give that task all the "
                "CPUs and GPUs; for separate runs, --standalone");
  }
  // A trainer may take its rank from SLURM_PROCID, which would not follow when the ranks are numbered anew.
  if (cluster.min_nodes && cluster.min_nodes != cluster.nodes) {
    throw Error(fmt::format("{}, but a range of --nnodes needs one task on each node", started),
                "use --ntasks-per-node=1, and give -n the ranks of a node");
  }
  if (cluster.nodes && cluster.nodes != step.nodes && cluster.nodes != step.tasks)
    throw Error(fmt::format("--nnodes is {}, but {}", *cluster.nodes, started), "leave --nnodes out");
  if (!environment("SLURM_PROCID") || step.task >= step.tasks) {
    throw Error(fmt::format("{}, but SLURM_PROCID does not say which of them this is", started),
                "let Slurm's variables reach supervise, or use --ntasks-per-node=1");
  }
}

/// With several tasks on a machine, each task's supervisor is a node with one rank. The rank inherits its task's CPUs,
/// GPUs and variables, so it finds all that it would find under srun alone.
void place_as_task(Options& options, const std::vector<std::string>& command, const SlurmJob& job) {
  const SlurmStep& step = *job.step;
  check_fits_tasks(options, step);
  Cluster& cluster = options.cluster;
  if (kind_of_command(command) != CommandKind::launcher) options.ranks = 1;
  cluster.nodes = step.tasks;
  cluster.min_nodes.reset();
  cluster.node_rank = step.task;
  // A wrapper that has set LOCAL_RANK for each task knows what its trainer expects.
  const bool keeps_local_rank = environment("LOCAL_RANK") == std::to_string(step.local_task);
  cluster.task = Task{.machine = step.node,
                      .machines = step.nodes,
                      .local_rank = step.local_task,
                      .local_ranks = step.local_tasks,
                      .has_own_gpus = !keeps_local_rank && sees_only_own_gpus()};
  // A job script may export MASTER_ADDR to choose a network. A loopback address can only be left over from elsewhere.
  const std::string exported = environment("MASTER_ADDR").value_or("localhost");
  if (cluster.master_addr.empty() && !is_loopback(exported)) cluster.master_addr = exported;
  if (cluster.master_addr.empty() && step.nodes == 1) cluster.master_addr = "127.0.0.1";
  if (cluster.master_addr.empty() && step.task == 0 && step.node != 0) {
    throw Error("task 0 is not on the step's first node, where the other tasks look for it",
                "name its node with --master-addr");
  }
  meet_in_step(cluster, job, step);
}

void place_in_step(Cluster& cluster, const SlurmJob& job, const SlurmStep& step) {
  cluster.nodes = cluster.nodes.value_or(step.nodes);
  if (cluster.nodes == 1) return;
  if (step.nodes < cluster.min_nodes.value_or(*cluster.nodes) || (!cluster.min_nodes && step.nodes > cluster.nodes)) {
    // With an address, the other nodes may be in other steps or jobs.
    if (!cluster.master_addr.empty()) return;
    throw Error(fmt::format("--nnodes is {}, but srun started this on {}", cluster.min_nodes.value_or(*cluster.nodes),
                            step.nodes),
                "leave --nnodes out, or name node 0 with --master-addr");
  }
  // The nodes of other jobs may join an elastic run that has room for them, and would bring the same numbers.
  if (cluster.min_nodes && step.nodes < cluster.nodes && !cluster.master_addr.empty()) return;
  if (!cluster.node_rank && (cluster.master_addr.empty() || !names_a_later_node(cluster.master_addr, step)))
    cluster.node_rank = step.node;
  meet_in_step(cluster, job, step);
}

void place_in_job(Options& options, const std::vector<std::string>& command, const SlurmJob& job) {
  const Cluster& given = options.cluster;
  const bool placed_by_hand = given.nodes == 1 || (given.nodes && given.node_rank);
  if (job.step && job.step->tasks > job.step->nodes && !placed_by_hand) {
    place_as_task(options, command, job);
  } else if (job.step) {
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

/// Older operators of PyTorchJob set none of torchrun's PET_* variables, or not all of them.
void place_in_pytorch_job(Options& options, const PyTorchJobPod& pod) {
  Cluster& cluster = options.cluster;
  if (!cluster.nodes && !cluster.node_rank) {
    cluster.nodes = pod.world_size;
    cluster.node_rank = pod.rank;
  }
  if (cluster.nodes <= 1 || !cluster.master_addr.empty()) return;
  cluster.master_addr = pod.master_addr;
  cluster.master_port = cluster.master_port.value_or(pod.master_port);
  if (!cluster.node_rank) cluster.node_rank = pod.rank;
}

}  // namespace

Options placed(Options options, const std::vector<std::string>& command) {
  Cluster& cluster = options.cluster;
  cluster.task.reset();
  if (const auto job = slurm_job()) {
    place_in_job(options, command, *job);
  } else if (const auto index = completion_index()) {
    if (cluster.nodes > 1 && !cluster.node_rank) cluster.node_rank = index;
    if (options.fresh && cluster.id.empty()) {
      throw Error("--fresh would start the run over each time that this pod is replaced",
                  "give the Job's uid as --rdzv-id, as examples/cluster/job.yaml does, or use a new --run-dir");
    }
  } else if (is_kubeflow_pod()) {
    // A torchrun in the command places its own nodes.
    if (const auto pod = pytorch_job_pod(); pod && !runs_torchrun(command)) place_in_pytorch_job(options, *pod);
    if (options.fresh && cluster.id.empty()) {
      write_all(STDERR_FILENO,
                "supervise: warning: --fresh will start the run over each time that this pod is restarted\n"
                "  hint: with an --rdzv-id that is new for each job, it acts only once\n");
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
