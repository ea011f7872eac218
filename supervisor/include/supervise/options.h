#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "supervise/diagnosis.h"
#include "supervise/policy.h"

namespace supervise {

struct Steps {
  std::int64_t count = 0;
};

/// Follows from what snapshots and commits are measured to cost.
struct Automatic {};

using Interval = std::variant<Automatic, Steps, std::chrono::milliseconds>;

/// Which checkpoints stay on disk. Two that share no file always do.
struct Keep {
  int last = 3;
  std::int64_t every = 0;    ///< Also the first checkpoint at or after each multiple of this many steps.
  std::string lowest = {};   ///< Also the one with the lowest value of this Worker::metric.
  std::string highest = {};  ///< Also the one with the highest value of this Worker::metric.
};

/// Where a task stands when `srun` starts one for each rank. Each task's supervisor is then a node of the Cluster, and
/// several of them share a machine.
struct Task {
  int machine = 0;
  int machines = 1;
  int local_rank = 0;  ///< Among the tasks of this machine.
  int local_ranks = 1;
  bool has_own_gpus = false;  ///< It sees only its own, so its LOCAL_RANK is 0, which is the first of them.
};

/// How several nodes become one pool. What is left empty comes from the scheduler; docs/clusters.md says how.
struct Cluster {
  std::optional<int> nodes = {};      ///< With `min_nodes`, the most that train at a time.
  std::optional<int> node_rank = {};  ///< If unknown, the node at `master_addr` is node 0, and it numbers the others.
  std::string master_addr = {};       ///< Of node 0.
  std::optional<int> master_port = {};
  std::string id = {};  ///< Nodes join only those with the same.
  std::chrono::milliseconds join_timeout = std::chrono::minutes(5);
  std::chrono::milliseconds node_timeout = std::chrono::seconds(30);  ///< A node that is silent for longer is lost.
  bool requeue = true;                                                ///< Ask Slurm to run a stopped job again.
  /// Makes the run elastic: it goes on for as long as so many nodes are left, and nodes may join it.
  std::optional<int> min_nodes = {};
  /// Once `min_nodes` have joined, the run begins when no other has come for this long.
  std::chrono::milliseconds last_call_timeout = std::chrono::seconds(10);
  std::string local_addr = {};    ///< Where the other nodes reach this one, if not where node 0 sees it call from.
  std::optional<Task> task = {};  ///< It has no flag, and is filled in from Slurm's variables.
};

/// Where the ranks' output goes, beside the run directory. Each is written as for torchrun's flag.
struct Logs {
  std::filesystem::path dir = {};
  std::string redirects = {};  ///< 1 is standard output, 2 standard error and 3 both. "0:1,1:3" is by local rank.
  std::string tee = {};
  std::string local_ranks_filter = {};
  std::string line_prefix_template = {};
};

/// How to supervise a run. Each has a flag of the same name, which docs/cli.md describes. New options are added at the
/// end, so set them by name.
struct Options {
  std::optional<int> ranks = {};  ///< On each node. Empty starts one child with no rank variables.
  std::filesystem::path run_dir = {};
  bool fresh = false;
  int max_restarts = 8;  ///< Counts restarts without progress.
  bool adapt = true;
  std::optional<std::uint64_t> memory_limit = {};  ///< In bytes.
  std::optional<std::chrono::milliseconds> hang_timeout = {};
  std::chrono::milliseconds stop_timeout = std::chrono::seconds(25);
  Interval checkpoint_every = {};
  Keep keep = {};
  std::string preset = {};
  std::vector<std::string> knobs = {};  ///< Each as --knob takes it.
  std::vector<Signature> signatures = {};
  Policy policy = {};
  bool standby = false;
  Cluster cluster = {};
  std::string on_event = {};              ///< A shell command.
  std::filesystem::path prometheus = {};  ///< A file for the textfile collector.
  bool keep_recipe = false;               ///< Forbids the remedies that can change results.
  bool memory_guard = true;               ///< Ends the pool just before the kernel would kill it for its memory.
  bool attach = true;                     ///< Puts the adapter into an unmodified Hugging Face or Lightning trainer.
  bool observe = true;   ///< Without it, no hook is put into the trainer, and nothing is attached either.
  int skip_batches = 0;  ///< So many may be left out, for memory or for a loss that is not finite.
  LiftPolicy lift_policy = {};
  std::string mirror = {};  ///< A folder or a URL, to which the checkpoints and the journal are copied.
  Logs logs = {};
  std::string role = "default";  ///< The ranks' ROLE_NAME.
};

}  // namespace supervise
