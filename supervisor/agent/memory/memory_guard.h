#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "supervisor/agent/probes/kernel_memory.h"

namespace supervise::supervisor {

/// Kills the pool just before the kernel would, which on Kubernetes would take the supervisor too. It has a thread of
/// its own and reads nothing about any process, since that can block for longer than there is time.
class MemoryGuard {
 public:
  struct Targets {
    std::vector<pid_t> pids;   ///< As for kill(2): a negative one is a process group.
    std::uint64_t memory = 0;  ///< What they hold.
  };

  /// All are called on the guard's thread.
  struct Listener {
    std::function<void()> on_shrinking;  ///< Half of the room that was left is gone.
    std::function<void()> on_kill;
    std::function<void(const Room&)> on_look = {};  ///< Before any kill. It must be quick.
  };

  /// Without `may_kill` it only watches, so that slots and standbys are still given up in time.
  MemoryGuard(const KernelMemory& kernel, Targets targets, Listener listener, bool may_kill = true);
  MemoryGuard(const MemoryGuard&) = delete;
  MemoryGuard& operator=(const MemoryGuard&) = delete;
  ~MemoryGuard() { stop(); }

  void aim_at(Targets targets);
  /// It kills nothing from now on.
  void stand_down();
  /// Also waits for its thread.
  void stop();

  /// If it has killed, the evidence for that.
  [[nodiscard]] std::optional<std::string> verdict() const;

 private:
  void run();
  bool kill_if_to_blame(const Room& room);

  const KernelMemory& kernel_;
  const Listener listener_;
  const bool may_kill_;
  mutable std::mutex mutex_;
  std::condition_variable woken_;
  Targets targets_;
  bool on_duty_ = true;
  std::optional<Room> killed_at_;
  std::thread thread_;
};

}  // namespace supervise::supervisor
