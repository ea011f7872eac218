#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "supervisor/agent/output/log.h"
#include "supervisor/agent/processes/pool.h"
#include "supervisor/agent/standby/standby_process.h"

namespace supervise::supervisor {

/// Warm restarts on one node. It learns what each rank imports, keeps a StandbyProcess for each while memory allows,
/// and starts the next attempt's ranks from those. When it is unsure, it starts them cold and says why, once.
class Standby final : public RankStarter {
 public:
  Standby(EventLoop& events, Console& console, const Log& log);
  Standby(const Standby&) = delete;
  Standby& operator=(const Standby&) = delete;
  /// Waits until its processes are gone.
  ~Standby() override;

  /// Must be called before the ranks of each attempt are started.
  void begin_attempt(PythonCommand command, int processes);
  std::optional<pid_t> start_warm(int rank, Spawn& how, Relay& relay) override;
  /// Must be called once all ranks have been started.
  void on_ranks_started();
  [[nodiscard]] bool sets_aside(pid_t session) const override;

  /// Starts standbys and successors that are due. It is called periodically while the ranks run.
  void on_tick();
  /// Measures the bytes that all standbys hold.
  [[nodiscard]] std::uint64_t memory();
  /// New standbys are started only if they would fit in so many bytes.
  void set_memory_budget(std::int64_t bytes) { memory_budget_ = bytes; }
  /// Kills the standbys at once. Any thread may call it.
  void kill_for_memory();
  void on_reaped(pid_t pid, policies::Ending ending);
  /// Subtracts killed standbys from the kernel's OOM counts, so that they are not taken for the ranks' deaths.
  void discount(policies::Evidence& evidence) const;

 private:
  struct Rank {
    Spawn how;  ///< As PythonCommand::plain() returns it.
    ImportList imports;
    bool hooked = false;  ///< The hook is known to stop this command before its script.
    std::unique_ptr<HookLink> link;
    std::unique_ptr<StandbyProcess> standby;
  };

  void on_message(Rank& rank, const Fields& message);
  void leave_out(Rank& rank, const Fields& unfit);
  void start_standby(Rank& rank);
  /// Kills all standbys. New ones start with the next attempt, or after a delay that doubles each time.
  void give_up(const std::string& why);
  void yield_memory();
  void say_once(const std::string& text);

  EventLoop& events_;
  Console& console_;
  const Log& log_;
  Descriptor dev_null_;

  PythonCommand command_;
  std::deque<Rank> ranks_;
  bool restarting_ = false;
  Time not_before_;
  Duration retry_delay_{};
  std::string why_absent_;  ///< Why there may be no standby.
  std::set<std::string> said_;

  std::optional<std::int64_t> memory_budget_;  ///< The bytes that all standbys may hold, by the last sample.
  std::uint64_t max_standby_memory_ = 0;
  std::deque<Time> external_kills_;              ///< When something else, perhaps the kernel, killed a standby.
  std::atomic<bool> killed_for_memory_ = false;  ///< kill_for_memory() has been called.

  mutable std::mutex mutex_;
  std::set<pid_t> sessions_;  ///< The standbys' session ids, until their last process is gone.
};

}  // namespace supervise::supervisor
