#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "supervisor/output/log.h"
#include "supervisor/pool/pool.h"
#include "supervisor/standby/standby_process.h"

namespace supervise::supervisor {

/// Warm restarts on one node. It learns what each rank imports, keeps a StandbyProcess for each while memory allows,
/// and starts the next attempt's ranks from those. When it is unsure, it starts them cold and says why, once.
class Standby final : public RankStarter {
 public:
  Standby(EventLoop& events, Console& console, const Log& log, std::optional<std::uint64_t> memory_limit);
  Standby(const Standby&) = delete;
  Standby& operator=(const Standby&) = delete;
  /// Waits until its processes are gone.
  ~Standby() override;

  /// Before the ranks of each attempt are started.
  void begin_attempt(PythonCommand command, int processes);
  pid_t start(int rank, Spawn how, Relay& relay) override;
  [[nodiscard]] bool sets_aside(pid_t session) const override;

  /// While the ranks are at work.
  void on_tick();
  /// Gives the standbys up if memory is short under the kernel's limits; --memory-limit does not count them. It also
  /// adds their memory to the headroom, since the job can have it.
  void on_sample(PoolSample& sample, const MemoryReading& kernel);
  /// The same for a spike, which leaves no time for a sample. Any thread may call it.
  void on_room(const Room& room);
  void on_reaped(pid_t pid, policies::Ending ending);
  /// Takes the standbys out of the kernel's OOM counts.
  void discount(policies::Evidence& evidence) const;

 private:
  struct Rank {
    Spawn how;  ///< In plain form.
    ImportList imports;
    bool hooked = false;  ///< The hook is known to stop this command before its script.
    std::unique_ptr<HookLink> link;
    std::unique_ptr<StandbyProcess> standby;
  };

  void on_message(Rank& rank, const Fields& message);
  void leave_out(Rank& rank, const Fields& unfit);
  void start_standby(Rank& rank);
  /// Until the next attempt, or for a time that doubles.
  void give_up(const std::string& why);
  void yield_memory();
  void say_once(const std::string& text);

  EventLoop& events_;
  Console& console_;
  const Log& log_;
  const std::optional<std::uint64_t> memory_limit_;
  std::optional<Hook> hook_;
  Descriptor nothing_;

  PythonCommand command_;
  std::deque<Rank> ranks_;
  bool restarting_ = false;
  Time not_before_;
  Duration pause_{};
  std::string absence_;  ///< Why there may be no standby.
  std::set<std::string> said_;

  std::optional<std::int64_t> allowance_;  ///< The bytes that all standbys may hold, by this attempt's last sample.
  std::uint64_t largest_ = 0;
  std::deque<Time> kills_;  ///< By others, perhaps the kernel.
  std::atomic<std::uint64_t> held_ = 0;
  std::atomic<bool> sacrificed_ = false;  ///< on_room() has killed them.

  mutable std::mutex mutex_;
  std::set<pid_t> sessions_;  ///< Of the standbys, dying ones included.
};

}  // namespace supervise::supervisor
