#include "supervisor/coordinator/snapshot_table.h"

#include <algorithm>

namespace supervise::supervisor {

std::optional<std::vector<RemoteSlots>> Staged::remote_slots_for(int node) const {
  std::vector<RemoteSlots> remote;
  for (const auto& [holder, bytes] : bytes_by_node) {
    if (holder == node) continue;
    if (!served.contains(holder)) return std::nullopt;
    remote.push_back(served.at(holder));
  }
  return remote;
}

std::array<int, 2> SnapshotTable::by_age() const {
  const bool swapped = get(0) && (!get(1) || get(1)->staged.info.id < get(0)->staged.info.id);
  return swapped ? std::array{1, 0} : std::array{0, 1};
}

const Staged* SnapshotTable::newest() const {
  const auto& entry = get(by_age()[1]);
  return entry ? &entry->staged : nullptr;
}

std::vector<const Staged*> SnapshotTable::newest_first() const {
  std::vector<const Staged*> all;
  for (const int slot : by_age()) {
    if (get(slot)) all.insert(all.begin(), &get(slot)->staged);
  }
  return all;
}

std::optional<int> SnapshotTable::claim(int count, bool urgent) {
  std::array<int, 2> slots = by_age();
  // A slot whose overwriting was cancelled may be torn already, so the other may hold the only complete snapshot.
  if (get(slots[1]) && get(slots[1])->status == Status::overwriting) std::swap(slots[0], slots[1]);
  for (const int slot : slots) {
    std::optional<Entry>& entry = at(slot);
    const bool needed = entry && (urgent ? entry->status == Status::committing : entry->awaits_disk());
    if (slot >= count || needed) continue;
    if (entry) entry->status = Status::overwriting;
    return slot;
  }
  return std::nullopt;
}

void SnapshotTable::drop_those_on(int node) {
  for (std::optional<Entry>& entry : entries_) {
    if (entry && entry->staged.bytes_by_node.contains(node)) entry.reset();
  }
}

bool SnapshotTable::awaits_disk_on(int node) const {
  return std::ranges::any_of(entries_, [&](const std::optional<Entry>& entry) {
    return entry && entry->awaits_disk() && entry->staged.bytes_by_node.contains(node);
  });
}

void SnapshotTable::set_served(checkpoint::SnapshotId id, int node, const RemoteSlots& slots) {
  for (std::optional<Entry>& entry : entries_) {
    if (entry && entry->staged.info.id == id) entry->staged.served[node] = slots;
  }
}

void SnapshotTable::keep_only(std::optional<checkpoint::SnapshotId> id) {
  std::optional<Entry> kept;
  for (std::optional<Entry>& entry : entries_) {
    if (entry && entry->staged.info.id == id) kept = std::move(entry);
    entry.reset();
  }
  if (!kept) return;
  if (kept->status == Status::overwriting) kept->status = Status::in_memory;
  kept->staged.known_finite = true;
  put(0, std::move(*kept));
}

void SnapshotTable::queue_newest() {
  std::optional<Entry>& entry = at(by_age()[1]);
  if (entry && entry->status == Status::in_memory && !entry->on_disk) entry->status = Status::queued;
}

const Staged* SnapshotTable::begin_commit() {
  Entry* chosen = nullptr;
  for (const int slot : by_age()) {
    if (!at(slot) || at(slot)->status != Status::queued) continue;
    chosen = &*at(slot);
    chosen->status = Status::in_memory;
  }
  if (chosen == nullptr) return nullptr;
  chosen->status = Status::committing;
  return &chosen->staged;
}

void SnapshotTable::end_commit(checkpoint::SnapshotId id, bool durable) {
  for (std::optional<Entry>& entry : entries_) {
    if (!entry || entry->staged.info.id != id) continue;
    entry->status = Status::in_memory;
    entry->on_disk = durable;
    entry->staged.known_finite |= durable;
  }
}

}  // namespace supervise::supervisor
