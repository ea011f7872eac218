#pragma once

#include <memory>
#include <optional>
#include <set>

#include "supervisor/agent/probes/nvml.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// Reads the memory of a pool's GPUs every few seconds, on a thread of its own. A busy driver may take long to answer,
/// which must not hold up the watch on host memory, or the end of the pool.
class GpuWatch {
 public:
  /// Returns the last reading, and begins another if one is due.
  std::optional<GpuUsage> read(std::set<pid_t> pool);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  Time next_;
};

}  // namespace supervise::supervisor
