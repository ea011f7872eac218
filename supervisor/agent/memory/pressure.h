#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "supervisor/agent/memory/growth_watch.h"
#include "supervisor/agent/probes/climb.h"
#include "supervisor/agent/probes/pool_reading.h"

namespace supervise::supervisor {

/// What the agent knows of the pool beyond what the probes measure.
struct PoolLoad {
  SlotUsage slots;
  std::uint64_t standbys = 0;                 ///< The bytes that they hold.
  std::optional<std::int64_t> training_step;  ///< Empty unless this node's Workers are training.
};

/// The one place that decides what to do about short memory. It reads no clock and no file, and kills nothing.
///
///     drop_standbys   they would hold more than half of what is free at the pool's peak, less a reserve
///     release_slots   less than a quarter of the slots' size is free
///     snapshot_soon   over several steps, memory has been climbing to its limit
///     save_and_end    that climb has room for one more step
///     kill_pool       the pool is over --memory-limit, or the kernel is some milliseconds from killing
///
/// It runs on each node rather than in the coordinator, since a spike leaves no time for a message.
class MemoryPressure {
 public:
  struct Limits {
    std::optional<std::uint64_t> own;  ///< --memory-limit, which counts neither slots nor standbys.
    bool guard = true;                 ///< Without it, the kernel's own limits are left to the kernel.
    /// How many pools of the run draw on the kernel's limits, as srun's tasks on one machine do. Each of them sees the
    /// same free memory, and may count only on its share.
    int sharers = 1;
  };

  explicit MemoryPressure(Limits limits) : limits_(limits) {}

  /// For a full sample of the pool, a few times a second.
  [[nodiscard]] std::vector<Relief> on_reading(const PoolReading& reading, const PoolLoad& load, Time now);
  /// For a quick look at the kernel's figures. It shares no state with on_reading(), so it may have its own thread.
  [[nodiscard]] std::optional<Relief> on_room(const Room& room, std::uint64_t pool, std::uint64_t standbys, Time now);
  /// When on_room() should next be called.
  [[nodiscard]] Duration pause() const { return climb_.pause(); }

  /// What the pool could still allocate if the standbys were dropped.
  [[nodiscard]] std::optional<std::int64_t> headroom(const PoolReading& reading, std::uint64_t standbys) const;
  /// The bytes that all standbys together may hold.
  [[nodiscard]] std::int64_t standby_budget(const PoolReading& reading, std::uint64_t standbys) const;

 private:
  [[nodiscard]] std::uint64_t share_of(std::uint64_t bytes) const {
    return bytes / static_cast<std::uint64_t>(limits_.sharers);
  }

  Limits limits_;
  GrowthWatch growth_;
  Climb climb_;
};

}  // namespace supervise::supervisor
