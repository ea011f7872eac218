// The edge of the run loop. Everything in supervisor/coordinator/ is a state machine that touches no process, file or clock:
// events come in through PoolEvents, and commands go out through the other two interfaces. No command blocks or calls
// back.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "policies/diagnosis/evidence.h"
#include "supervise/error.h"
#include "supervise/options.h"
#include "supervisor/coordinator/hang_watch.h"
#include "supervisor/coordinator/node_map.h"
#include "supervisor/agent/probes/pool_sample.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/writer_messages.h"
#include "supervisor/run_dir/history.h"
#include "supervisor/agent/wrap/wrapped_command.h"

namespace supervise::supervisor {

struct PoolPlan {
  std::int64_t attempt = 0;
  std::int64_t restarts = 0;
  std::optional<int> ranks;  ///< The value of the knob, which is per node.
  Seat seat;
  std::optional<std::int64_t> open_files;
  bool fresh_port = false;  ///< Set MASTER_PORT even without -n: the trainer's own was taken.
  std::optional<int> port;  ///< MASTER_PORT. If empty, a free one is found.
  std::string master_addr = "127.0.0.1";
  std::string run_id;
  Launch launch;
};

/// A snapshot that every rank has copied into its slot.
struct Staged {
  checkpoint::SnapshotInfo info;
  Files slots;
  bool known_finite = false;
};

/// What is left when every process of an attempt is gone.
struct Remains {
  policies::Evidence evidence;  ///< Output, memory and descendants. The loop adds endings and heartbeats.
  Duration lasted{};
  WrappedResult wrapped;
  std::optional<std::string> survivor;  ///< A process that SIGKILL did not end, and its host.
};

enum class Tone { note, warning, error };

/// What the owner of the run does for the loop.
class Commands {
 public:
  virtual ~Commands() = default;

  [[nodiscard]] virtual Time now() const = 0;
  virtual void say(Tone tone, const std::string& text) = 0;
  /// The event is durable before any later start_pool() or exit() takes effect.
  virtual void record(const Event& event) = 0;
  virtual void publish(const Live& live) = 0;
  virtual void exit(int code) = 0;
};

/// What the loop asks of the pool and the writer, whether they are on one node or many.
class PoolCommands {
 public:
  virtual ~PoolCommands() = default;

  /// Answered by on_prepared() or on_error().
  virtual void prepare(const LaunchRequest& request) = 0;
  /// Answered by on_pool_started() or on_error().
  virtual void start_pool(const PoolPlan& plan) = 0;
  virtual void signal_pool(int signal) = 0;
  /// Makes every rank print its stack and die.
  virtual void dump_stacks() = 0;
  /// Kills whatever is still alive after `grace`. Answered by on_pool_ended(). A later call may shorten the grace.
  /// With a request, the remains also tell of a wrapped trainer's own checkpoints.
  virtual void end_pool(Duration grace, const std::optional<LaunchRequest>& request) = 0;
  /// Reads what an attempt left on disk when its supervisor was killed. Answered by on_pool_ended().
  virtual void recover_pool(std::int64_t attempt, int processes, const LaunchRequest& request) = 0;
  /// Answered by on_sample().
  virtual void sample_now() = 0;

  virtual void send(int rank, const ToRank& message, const Files& files) = 0;
  /// Finds the first of these that is whole, finite and beyond any process's reach. Answered by on_vetted().
  virtual void vet(std::vector<Staged> candidates) = 0;

  /// Starts a writer if there is none. Answered by on_writer() or on_writer_died().
  virtual void submit(const WriterJob& job, const Files& files) = 0;
  /// Not answered: the next job gets a new writer.
  virtual void kill_writer() = 0;
};

/// What the pool and the writer report. Ranks are numbered across all nodes.
class PoolEvents {
 public:
  using Reply = std::function<void(const ToRank&)>;

  virtual ~PoolEvents() = default;

  // Answers to commands.
  virtual void on_prepared(const Launch& launch) = 0;
  virtual void on_pool_started() = 0;
  virtual void on_pool_ended(Remains remains) = 0;
  virtual void on_vetted(std::optional<checkpoint::SnapshotId> good) = 0;
  virtual void on_error(const Error& error, int exit_code) = 0;

  virtual void on_rank_exit(int rank, policies::Ending ending) = 0;
  /// A Worker wants to join. `reply` may be called at once or later.
  virtual void on_hello(const from_rank::Hello& hello, const Reply& reply) = 0;
  virtual void on_message(int rank, const FromRank& message, const Files& files) = 0;
  virtual void on_worker_left(int rank) = 0;
  /// Of several nodes, the one with the least headroom gives the memory figures.
  virtual void on_sample(const PoolSample& sample) = 0;
  /// The pool is over its memory limit. The evidence comes with its remains.
  virtual void on_memory_limit() = 0;

  virtual void on_writer(const FromWriter& message) = 0;
  virtual void on_writer_died(const std::string& how) = 0;

  /// Several times a second, and just before other events, so that those meet fresh vitals.
  virtual void on_tick(const Vitals& vitals) = 0;
  /// SIGALRM stands for the scheduler's time limit.
  virtual void on_stop_signal(int signal) = 0;
  /// The supervisor and the pool were suspended for a while.
  virtual void on_resumed() = 0;

  /// On each node.
  [[nodiscard]] virtual SlotUsage slot_usage() const = 0;
};

/// What the parts of the loop share.
struct Run {
  const Options& options;
  std::string name;  ///< Of the run directory.
  History history;
  NodeMap node_map;
  Commands& commands;
  PoolCommands& pool;
  bool in_slurm = false;

  [[nodiscard]] Time now() const { return commands.now(); }
  /// Each rank's slot holds only a part of the replicated state, and no rank can read the slots of another node.
  [[nodiscard]] bool restores_from_memory() const { return node_map.nodes() == 1; }
  void record(const Event& event) {
    history.apply(event);
    commands.record(event);
  }
  void broadcast(int ranks, const ToRank& message, const Files& files = {}) {
    for (int rank = 0; rank < ranks; ++rank) pool.send(rank, message, files);
  }
};

}  // namespace supervise::supervisor
