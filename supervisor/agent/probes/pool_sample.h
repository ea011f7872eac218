#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace supervise::supervisor {

/// One look at all the processes of the pool. Sizes are in bytes.
struct PoolSample {
  std::uint64_t memory = 0;     ///< Snapshot slots included, and shared pages counted once.
  std::uint64_t transient = 0;  ///< How much more the processes held at their peaks.
  std::optional<std::uint64_t> limit;
  std::optional<std::int64_t> headroom;  ///< Negative while slots alone hold the pool above --memory-limit.
  std::uint64_t cpu_ticks = 0;           ///< Changes whenever a process works.
  bool debugged = false;                 ///< A debugger is attached to some process.
  std::optional<int> frozen_rank;        ///< A rank that is stopped, or stuck in the kernel.
  std::vector<std::uint64_t> by_rank;    ///< What each process that we started holds, with its descendants.
};

/// The memory of snapshot slots.
struct SlotUsage {
  std::uint64_t total = 0;
  std::uint64_t unmapped = 0;  ///< The part that no live rank maps, which therefore shows in no process.
};

}  // namespace supervise::supervisor
