#include "supervisor/worker/rank_slots.h"

#include <system_error>

#include "supervisor/base/system.h"

namespace supervise::supervisor {

RankSlots::~RankSlots() {
  if (latest_.joinable()) latest_.join();
}

void RankSlots::in_background(std::function<void()> work) {
  latest_ = start_thread([earlier = std::make_shared<std::thread>(std::move(latest_)), work = std::move(work)] {
    if (earlier->joinable()) earlier->join();
    work();
  });
}

void RankSlots::prepare(int index, std::uint64_t bytes, std::optional<int> cuda_device) {
  in_background([=, this] {
    try {
      get(index, bytes, cuda_device);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the snapshot tries again, and reports it.
    }
  });
}

void RankSlots::release() {
  in_background([this] {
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

}  // namespace supervise::supervisor
