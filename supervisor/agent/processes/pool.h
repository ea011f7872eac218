#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "supervisor/coordinator/commands.h"
#include "supervisor/agent/output/relay.h"
#include "supervisor/agent/processes/keeper.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/agent/probes/pool_watch.h"
#include "supervisor/agent/probes/process_table.h"

namespace supervise::supervisor {

/// Starts each rank as a new process.
class RankStarter {
 public:
  virtual ~RankStarter() = default;

  /// Adds the rank to `relay`, which provides its standard output and error.
  virtual pid_t start(int rank, Spawn how, Relay& relay);
  /// Whether this is a session that the starter keeps for later, and so no part of a pool. Any thread may ask.
  [[nodiscard]] virtual bool sets_aside(pid_t /*session*/) const { return false; }
};

/// The processes of one attempt: the ranks on this node, numbered from 0, and all that they start.
class Pool {
 public:
  struct Setup {
    std::filesystem::path program;
    Environment environment;  ///< From pool_environment().
    rlim_t open_files = 0;
    std::vector<int> inherited;
    std::filesystem::path folder;
    PoolWatch::Limits limits;
    PoolWatch::Listener listener;
  };

  /// Throws CannotRun or std::system_error. The keeper then ends any rank that had started.
  Pool(const PoolPlan& plan, Setup setup, Console& console, const Keeper& keeper, RankStarter& starter);

  struct Exit {
    int rank = 0;
    policies::Ending ending;
  };
  /// Notes a child that the supervisor has reaped. Each rank's exit is returned once, by this or by the next.
  std::optional<Exit> on_reaped(pid_t pid, policies::Ending ending);
  /// Looks whether a signal is killing this process, which cannot be reaped yet.
  std::optional<Exit> on_dying(pid_t pid);

  void signal_ranks(int signal);
  void signal_all(int signal);
  void dump_stacks();
  /// Sends SIGKILL to every process, and returns one that is not yet gone.
  std::optional<ProcessInfo> kill();
  /// Whether any process is left. If the ranks were told to stop, those that they have orphaned are told too.
  bool lingers();

  /// One of the ranks, while any is left.
  [[nodiscard]] pid_t any_rank() const { return ranks_.begin()->first; }
  [[nodiscard]] Relay& relay() { return relay_; }
  [[nodiscard]] PoolWatch& watch() { return *watch_; }

  /// Gathers the evidence once the pool is gone. It may block, so it runs off the event loop.
  Remains collect();

 private:
  std::filesystem::path folder_;
  Seat seat_;
  bool own_ranks_;
  Time start_ = Clock::now();
  Relay relay_;
  std::map<pid_t, int> ranks_;  ///< Those not yet reaped, whose ids therefore cannot have been used again.
  std::set<pid_t> dying_;
  bool terminating_ = false;
  std::set<pid_t> told_;  ///< Descendants that have had a signal to stop.
  std::optional<PoolScanner> scanner_;
  std::optional<PoolWatch> watch_;
};

/// What an attempt left on disk when it was killed together with its supervisor.
Remains recover_remains(const std::filesystem::path& run_dir, std::int64_t attempt, int processes);

}  // namespace supervise::supervisor
