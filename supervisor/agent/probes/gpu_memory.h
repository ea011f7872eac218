#pragma once

#include <sys/types.h>

#include <optional>
#include <set>

#include "supervisor/agent/probes/nvml.h"

namespace supervise::supervisor {

/// Of the GPUs that these processes use, the one with the least memory free.
std::optional<GpuUsage> fullest_gpu(const Nvml& nvml, const std::set<pid_t>& pool);

/// NVIDIA's driver may hold a process's GPU memory for a while after it has died, and a new attempt would then find the
/// device full. Without that driver this does nothing.
class GpuMemory {
 public:
  /// `processes` is empty if they are not known, as when the pool was an earlier supervisor's.
  void on_pool_ended(std::set<pid_t> processes) { ended_ = std::move(processes); }

  /// Waits, once for each pool that has ended, until that pool's memory is free. Returns false if it gave up.
  bool wait_for_release();

 private:
  std::optional<std::set<pid_t>> ended_;
  std::set<pid_t> strangers_;  ///< Seen to keep their memory, and not ours. They are not waited for again.
};

}  // namespace supervise::supervisor
