#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "supervisor/agent/memory/pressure.h"

namespace supervise::supervisor {

/// Feeds one attempt's MemoryPressure, and carries out what that decides. It kills the pool itself, and passes the
/// milder reliefs on.
///
/// It must kill just before the kernel would, since on Kubernetes the kernel takes the supervisor too. So it has a
/// thread of its own, which reads only the kernel's totals: reading about a process can block for longer than there is
/// time.
class MemoryGuard {
 public:
  /// Any thread may call these, so they must be quick.
  struct Listener {
    std::function<void(Relief)> on_relief;  ///< For kill_pool, it follows the kill.
    std::function<void()> on_shrinking;     ///< Half of the room that was left is gone, so a sample is due.
  };

  /// `pids` are what to kill until the first reading says more.
  MemoryGuard(const KernelMemory& kernel, MemoryPressure::Limits limits, std::vector<pid_t> pids, Listener listener);
  MemoryGuard(const MemoryGuard&) = delete;
  MemoryGuard& operator=(const MemoryGuard&) = delete;
  ~MemoryGuard();

  /// Also fills in the sample's headroom.
  void on_reading(PoolReading& reading, const PoolLoad& load);
  [[nodiscard]] std::int64_t standby_budget(const PoolReading& reading, std::uint64_t standbys) const {
    return pressure_.standby_budget(reading, standbys);
  }
  /// It does nothing more from now on.
  void stand_down();
  /// If it has killed the pool, adds why. Also adds the slots' size, where they may have been a cause.
  void explain(policies::Evidence& evidence, const SlotUsage& slots) const;
  [[nodiscard]] bool has_killed() const;

 private:
  void run();
  /// The mutex must be held.
  void carry_out(Relief relief);

  const KernelMemory& kernel_;
  const Listener listener_;
  MemoryPressure pressure_;

  mutable std::mutex mutex_;
  std::condition_variable woken_;
  bool on_duty_ = true;
  std::vector<pid_t> pids_;
  std::uint64_t pool_memory_ = 0;
  std::uint64_t standby_memory_ = 0;
  std::optional<Room> killed_at_;         ///< If it has killed for one of the kernel's limits.
  std::optional<int> killed_over_limit_;  ///< The largest rank, if it has killed for --memory-limit.
  std::thread thread_;
};

}  // namespace supervise::supervisor
