#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "policies/diagnosis/evidence.h"
#include "supervisor/agent/probes/climb.h"
#include "supervisor/agent/probes/descendants.h"
#include "supervisor/agent/probes/gpu_watch.h"
#include "supervisor/agent/probes/kernel_memory.h"
#include "supervisor/agent/probes/pool_reading.h"
#include "supervisor/agent/probes/process_table.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// Measures the processes of one attempt from a thread of its own, since reading /proc can block. It hands out each
/// reading, and keeps the evidence for a diagnosis: the memory history, the kernel's OOM counts, and the deaths of the
/// ranks' descendants.
class PoolWatch {
 public:
  /// How far back OOM kills count. A rank may take a while to notice that a loader worker was killed, and the machine's
  /// count also rises for strangers.
  static constexpr Duration cgroup_window = std::chrono::seconds(30);
  static constexpr Duration system_window = std::chrono::seconds(3);

  /// `on_reading` is called on the watch's thread. Near `own_limit`, readings come more often and are more exact.
  /// `shares_limits` says that other pools of the run are under the same limits of the kernel.
  PoolWatch(const KernelMemory& kernel, PoolScanner scanner, const std::map<pid_t, int>& ranks,
            std::optional<std::uint64_t> own_limit, bool shares_limits, std::function<void(PoolReading)> on_reading);
  PoolWatch(const PoolWatch&) = delete;
  PoolWatch& operator=(const PoolWatch&) = delete;
  ~PoolWatch() { stop(); }

  void sample_now();
  void sample_at_least_every(Duration period);
  void set_slots(SlotUsage slots);
  void on_orphan_reaped(pid_t pid, policies::Ending ending);
  /// Deaths from now on are our own doing.
  void stop_noting_deaths();

  /// Ends the watch. The evidence has an entry for each rank.
  policies::Evidence finish();
  /// After finish(), or on the watch's thread: the ranks, and the other processes that were seen in the pool's last
  /// minute.
  [[nodiscard]] std::set<pid_t> recent_processes() const;

 private:
  struct Member {
    ProcessInfo process;
    int rank = 0;
    std::uint64_t memory = 0;
  };

  void stop();
  void run();
  PoolReading read();
  [[nodiscard]] Duration pause_after(const PoolSample& sample);
  /// The pool's memory with shared pages counted once, given the sum that counts them in full.
  std::uint64_t without_overlap(std::vector<Member>& members, std::uint64_t sum);
  void measure_without_slots(std::vector<Member>& members, PoolReading& reading) const;
  void remember(const PoolSample& sample);
  [[nodiscard]] policies::Elapsed elapsed() const;

  const std::optional<std::uint64_t> own_limit_;
  const bool shares_limits_;
  const std::function<void(PoolReading)> on_reading_;
  const Time start_ = Clock::now();
  const KernelMemory& kernel_;

  // The thread's own.
  PoolScanner scanner_;
  GpuWatch gpu_watch_;
  Climb climb_;  ///< Towards --memory-limit.
  std::deque<std::pair<Time, OomCounts>> oom_counts_;
  std::map<pid_t, Time> last_seen_;
  std::size_t members_ = 0;
  Time last_change_;
  policies::Evidence evidence_;
  policies::Elapsed history_spacing_{};
  std::uint64_t overlap_ = 0;
  std::size_t overlap_members_ = 0;
  std::uint64_t overlap_sum_ = 0;
  Time overlap_time_;
  Duration overlap_cost_{};

  std::atomic<Duration> max_pause_{std::chrono::seconds(1)};
  std::mutex mutex_;
  std::condition_variable woken_;
  Descendants descendants_;
  SlotUsage slots_;
  bool sample_wanted_ = false;
  bool noting_deaths_ = true;
  std::thread thread_;
};

}  // namespace supervise::supervisor
