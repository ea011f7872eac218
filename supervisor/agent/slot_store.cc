#include "supervisor/agent/slot_store.h"

#include <algorithm>

#include "checkpoint/slot/slot.h"

namespace supervise::supervisor {

void SlotStore::hold(const order::HoldSlots& order) {
  std::erase_if(slots_, [&](const auto& entry) { return std::ranges::count(order.snapshots, entry.first) == 0; });
  std::erase_if(servers_, [this](const auto& entry) { return !slots_.contains(entry.first); });
  for (const checkpoint::SnapshotId id : order.snapshots) slots_.try_emplace(id);
  usage_ = order.usage;
}

void SlotStore::put(checkpoint::SnapshotId id, int rank, Files::value_type slot) {
  if (const auto held = slots_.find(id); held != slots_.end()) held->second[rank] = std::move(slot);
}

std::optional<RemoteSlots> SlotStore::serve(checkpoint::SnapshotId id, EventLoop& events,
                                            const std::string& master_addr) try {
  if (!slots_.contains(id)) return std::nullopt;
  return servers_.try_emplace(id, events, master_addr, slots_.at(id)).first->second.where();
} catch (const std::system_error&) {
  return std::nullopt;
}

Files SlotStore::slots_of(checkpoint::SnapshotId id) const {
  Files files;
  if (!slots_.contains(id)) return files;
  for (const auto& [rank, slot] : slots_.at(id)) files.push_back(slot);
  return files;
}

std::optional<std::string> validate_slots(const order::Validate& order, const Files& slots) try {
  const auto freeze = [](const auto& slot) { return checkpoint::freeze_slot(slot->get()); };
  if (!std::ranges::all_of(slots, freeze)) return "some process can still write to it";
  const auto check = [&](const checkpoint::Contents& contents) {
    if (!order.known_finite) checkpoint::check_finite(contents);
  };
  if (std::ssize(slots) == order.snapshot.ranks) {
    check(*checkpoint::open_slots(duplicate(slots), order.snapshot.id));
  } else {
    // The commit compares these ranks with those of other nodes.
    for (Descriptor& slot : duplicate(slots)) check(*checkpoint::open_rank_payload(std::move(slot), order.snapshot));
  }
  return std::nullopt;
} catch (const std::exception& error) {
  return error.what();
}

}  // namespace supervise::supervisor
