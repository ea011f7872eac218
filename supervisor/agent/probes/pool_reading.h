#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "supervisor/agent/probes/kernel_memory.h"
#include "supervisor/protocol/measurements.h"

namespace supervise::supervisor {

/// A sample of the pool, with the details that stay on its node. Ranks are counted from 0 here.
struct PoolReading {
  PoolSample sample;  ///< Its headroom is left for MemoryPressure to work out.
  MemoryReading kernel;
  std::vector<pid_t> pids = {};  ///< As for kill(2): a negative one is a process group.
  /// What --memory-limit counts. This figure is exact and costly, so it is taken only when the limit may be passed.
  std::optional<std::uint64_t> without_slots = {};
  int largest_rank = 0;  ///< By that measure.
};

}  // namespace supervise::supervisor
