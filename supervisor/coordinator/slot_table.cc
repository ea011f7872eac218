#include "supervisor/coordinator/slot_table.h"

namespace supervise::supervisor {

std::array<int, 2> SlotTable::by_age() const {
  const bool swapped = get(0) && (!get(1) || get(1)->staged.info.id < get(0)->staged.info.id);
  return swapped ? std::array{1, 0} : std::array{0, 1};
}

const SlotTable::Entry* SlotTable::newest() const {
  const auto& entry = get(by_age()[1]);
  return entry ? &*entry : nullptr;
}

std::vector<Staged> SlotTable::newest_first() const {
  std::vector<Staged> all;
  for (const int index : by_age()) {
    if (get(index)) all.insert(all.begin(), get(index)->staged);
  }
  return all;
}

std::optional<int> SlotTable::claim(int count, bool urgent) {
  for (const int index : by_age()) {
    std::optional<Entry>& entry = at(index);
    if (index >= count || (entry && (entry->committing || (entry->queued && !urgent)))) continue;
    if (entry) {
      entry->doomed = true;
      entry->queued = false;
    }
    return index;
  }
  return std::nullopt;
}

void SlotTable::keep_only(std::optional<checkpoint::SnapshotId> id) {
  std::optional<Entry> kept;
  for (std::optional<Entry>& entry : entries_) {
    if (entry && entry->staged.info.id == id) kept = std::move(entry);
    entry.reset();
  }
  if (!kept) return;
  kept->doomed = false;
  kept->staged.known_finite = true;
  put(0, std::move(*kept));
}

void SlotTable::queue_newest() {
  std::optional<Entry>& entry = at(by_age()[1]);
  if (entry && !entry->doomed && !entry->durable && !entry->committing) entry->queued = true;
}

const SlotTable::Entry* SlotTable::begin_commit() {
  Entry* chosen = nullptr;
  for (const int index : by_age()) {
    if (at(index) && std::exchange(at(index)->queued, false)) chosen = &*at(index);
  }
  if (chosen != nullptr) chosen->committing = true;
  return chosen;
}

void SlotTable::end_commit(checkpoint::SnapshotId id, bool durable) {
  for (std::optional<Entry>& entry : entries_) {
    if (!entry || entry->staged.info.id != id) continue;
    entry->committing = false;
    entry->durable = durable;
    entry->staged.known_finite |= durable;
  }
}

}  // namespace supervise::supervisor
