#include "supervisor/coordinator/slot_holds.h"

#include <algorithm>

namespace supervise::supervisor {

void SlotHolds::update(const Snapshots* snapshots) {
  const std::vector<const Staged*> staged = committer_.table.newest_first();
  std::vector<checkpoint::SnapshotId> needed(staged.size());
  std::ranges::transform(staged, needed.begin(), [](const Staged* one) { return one->info.id; });
  for (const auto& id : {committer_.committing(), snapshots != nullptr ? snapshots->requested() : std::nullopt}) {
    if (id && std::ranges::count(needed, *id) == 0) needed.push_back(*id);
  }
  const std::tuple now(needed, staged.size(), snapshots != nullptr ? snapshots->mapped_bytes() : 0);
  if (std::exchange(last_, now) == now) return;

  for (const Member& member : run_.nodes.members()) {
    const int node = member.node;
    SlotUsage usage{.mapped = snapshots != nullptr ? snapshots->mapped_bytes(node) : 0};
    for (const Staged* one : staged) {
      const bool is_mapped = usage.mapped > 0 && one->info.id.attempt == run_.history.attempt;
      if (!is_mapped && one->bytes_by_node.contains(node)) usage.unmapped += one->bytes_by_node.at(node);
    }
    if (!run_.lost.contains(node)) run_.outbox.push_first(node, order::HoldSlots{needed, usage});
  }
}

}  // namespace supervise::supervisor
