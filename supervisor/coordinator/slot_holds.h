#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include "supervisor/coordinator/snapshots.h"

namespace supervise::supervisor {

/// Keeps each agent told which slots it must hold: those of the snapshots that are staged, being committed, or
/// requested. An agent lets go of any other, so no slot can be forgotten in memory.
class SlotHolds {
 public:
  SlotHolds(Run& run, const Committer& committer) : run_(run), committer_(committer) {}

  /// Sends HoldSlots if anything has changed, ahead of the orders that make ranks fill a slot or allocate another.
  /// `snapshots` is null while there are no Workers.
  void update(const Snapshots* snapshots);

 private:
  Run& run_;
  const Committer& committer_;
  /// What the last orders followed from: the snapshots, how many of them were staged, and the mapped bytes.
  std::tuple<std::vector<checkpoint::SnapshotId>, std::size_t, std::uint64_t> last_;
};

}  // namespace supervise::supervisor
