#include "supervisor/agent/memory/pressure.h"

#include <algorithm>
#include <utility>

namespace supervise::supervisor {
namespace {

/// Standbys must leave this much of a limit free.
std::uint64_t reserve_under(std::uint64_t limit) { return limit / 10; }

}  // namespace

std::optional<std::int64_t> MemoryPressure::headroom(const PoolReading& reading, std::uint64_t standbys) const {
  std::optional<std::int64_t> free;
  if (reading.kernel.headroom) free = static_cast<std::int64_t>(share_of(*reading.kernel.headroom) + standbys);
  if (!limits_.own) return free;
  return std::min(static_cast<std::int64_t>(*limits_.own - reading.sample.memory), free.value_or(INT64_MAX));
}

std::int64_t MemoryPressure::standby_budget(const PoolReading& reading, std::uint64_t standbys) const {
  const MemoryReading& kernel = reading.kernel;
  if (!kernel.headroom) return INT64_MAX;
  const std::uint64_t needed = reading.sample.transient + share_of(reserve_under(kernel.limit.value_or(0)));
  // Snapshot slots may take the other half at any time.
  return static_cast<std::int64_t>(share_of(*kernel.headroom) + standbys - needed) / 2;
}

std::vector<Relief> MemoryPressure::on_reading(const PoolReading& reading, const PoolLoad& load, Time now) {
  if (limits_.own && reading.without_slots > limits_.own) return {Relief::kill_pool};
  std::vector<Relief> reliefs;
  if (load.standbys > 0 && std::cmp_greater(load.standbys, standby_budget(reading, load.standbys)))
    reliefs.push_back(Relief::drop_standbys);

  PoolSample sample = reading.sample;
  sample.headroom = headroom(reading, load.standbys);
  if (load.slots.total() > 0 && sample.headroom && std::cmp_less(*sample.headroom, load.slots.mapped / 4))
    reliefs.push_back(Relief::release_slots);

  const auto outlook = load.training_step ? growth_.on_sample(sample, load.slots.mapped, *load.training_step, now)
                                          : GrowthWatch::Outlook::calm;
  if (outlook == GrowthWatch::Outlook::calm) return reliefs;
  const bool own_limit_is_nearest =
      limits_.own && sample.headroom == static_cast<std::int64_t>(*limits_.own - sample.memory);
  const bool ends = outlook == GrowthWatch::Outlook::last_chance && (limits_.guard || own_limit_is_nearest);
  reliefs.push_back(ends ? Relief::save_and_end : Relief::snapshot_soon);
  return reliefs;
}

std::optional<Relief> MemoryPressure::on_room(const Room& room, std::uint64_t pool, std::uint64_t standbys, Time now) {
  climb_.add(now, room.left);
  // Where others hold most of the memory, the kernel may well choose one of them, and we would live to see it.
  const bool is_to_blame = room.kills_all || pool >= share_of(room.limit) / 2;
  if (limits_.guard && climb_.doomed(room.limit) && is_to_blame) return Relief::kill_pool;
  if (standbys > 0 && room.left < standbys + reserve_under(room.limit)) return Relief::drop_standbys;
  return std::nullopt;
}

}  // namespace supervise::supervisor
