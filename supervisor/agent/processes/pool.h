#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "supervisor/agent/memory/memory_guard.h"
#include "supervisor/agent/output/relay.h"
#include "supervisor/agent/probes/pool_watch.h"
#include "supervisor/agent/probes/process_table.h"
#include "supervisor/agent/processes/orphan_killer.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/protocol/membership.h"
#include "supervisor/protocol/reports.h"

namespace supervise::supervisor {

/// Has a say in how ranks are started. This one leaves each to be spawned as it is.
class RankStarter {
 public:
  virtual ~RankStarter() = default;
  /// If a process is waiting to become this rank, adds its streams to `relay` and returns it. Otherwise it may change
  /// `how` the rank is spawned.
  virtual std::optional<pid_t> start_warm(int /*rank*/, Spawn& /*how*/, Relay& /*relay*/) { return std::nullopt; }
  /// Whether this is a session that the starter keeps for later, and so no part of a pool. Any thread may ask.
  [[nodiscard]] virtual bool sets_aside(pid_t /*session*/) const { return false; }
};

/// The processes of one attempt on this node: the ranks, and all that they start. Each rank leads a session of its own,
/// and we are the reaper of their orphans, so no descendant can slip away.
///
/// It is started in three steps, of which the second may block: the constructor, spawn_ranks() and begin_watching().
/// If one throws, the OrphanKiller ends the ranks that had started.
class Pool {
 public:
  struct Setup {
    std::filesystem::path program;
    std::vector<std::string> arguments;
    Environment environment;  ///< From pool_environment().
    NodeAssignment assignment;
    bool own_ranks = false;      ///< As in order::Start.
    bool line_buffered = false;  ///< As in Relay::open_streams().
    rlim_t open_files = 0;
    std::vector<int> inherited;
    std::filesystem::path folder;
    std::vector<RankRoutes> routes;
  };

  Pool(Setup setup, Console& console, const OrphanKiller& orphan_killer, RankStarter& starter);
  /// Throws CannotRun or std::system_error. The ranks die with the thread that calls it.
  void spawn_ranks();
  /// Any thread may call the two functions.
  void begin_watching(MemoryPressure::Limits limits, std::function<void(PoolReading)> on_reading,
                      std::function<void(Relief)> on_relief);

  /// Notes a child that the supervisor has reaped. If it is a rank, returns its number among all nodes' ranks.
  std::optional<int> on_reaped(pid_t pid, policies::Ending ending);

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

  [[nodiscard]] MemoryGuard& guard() { return *guard_; }

  /// Gathers the evidence once the pool is gone. It may block, so it runs off the event loop.
  AttemptResult collect(const SlotUsage& slots);

 private:
  struct Unspawned {
    int rank = 0;
    Spawn how;
    Relay::RankEnds ends;
  };

  void add(int rank, pid_t pid);
  /// Deaths from now on are our own doing.
  void stop_watching();

  const Setup setup_;
  const OrphanKiller& orphan_killer_;
  const RankStarter& starter_;
  const Time start_ = Clock::now();
  Relay relay_;
  Descriptor dev_null_;
  std::vector<Unspawned> unspawned_;
  const std::uint64_t created_ = ticks_since_boot();
  std::uint64_t first_started_ = UINT64_MAX;  ///< In the same ticks.
  std::map<pid_t, int> ranks_;  ///< Those not yet reaped, whose ids therefore cannot have been used again.
  bool terminating_ = false;
  std::set<pid_t> told_;  ///< Descendants that have had a signal to stop.
  const KernelMemory kernel_;
  std::optional<PoolScanner> scanner_;
  std::optional<PoolWatch> watch_;
  std::optional<MemoryGuard> guard_;
};

/// What an attempt left on disk when it was killed together with its supervisor.
AttemptResult recover_attempt(const std::filesystem::path& run_dir, std::int64_t attempt, int processes);

}  // namespace supervise::supervisor
