#include "supervisor/worker/rank_slots.h"

#include <system_error>

namespace supervise::supervisor {

void RankSlots::prepare(int index, std::uint64_t bytes, std::optional<int> cuda_device) {
  background_.add([=, this] {
    try {
      get(index, bytes, cuda_device);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the snapshot tries again, and reports it.
    }
  });
}

void RankSlots::release() {
  background_.add([this] {
    for (Entry& entry : entries_) {
      const std::scoped_lock lock(entry.mutex);
      entry.slot.reset();
    }
  });
}

std::shared_ptr<checkpoint::Slot> RankSlots::get(int index, std::uint64_t bytes, std::optional<int> cuda_device) {
  Entry& entry = entries_.at(static_cast<std::size_t>(index));
  const std::scoped_lock lock(entry.mutex);
  if (!entry.slot || entry.slot->capacity() < bytes) {
    entry.slot.reset();
    // The slack lets strings and counters grow without a new slot.
    entry.slot = std::make_shared<checkpoint::Slot>(bytes + bytes / 256 + 16384);
  }
  if (cuda_device) entry.slot->pin(*cuda_device);
  return entry.slot;
}

std::shared_ptr<checkpoint::Slot> RankSlots::get_unshared(int index, std::uint64_t bytes) {
  auto slot = get(index, bytes, std::nullopt);
  return slot.use_count() > 2 ? std::make_shared<checkpoint::Slot>(bytes) : slot;
}

}  // namespace supervise::supervisor
