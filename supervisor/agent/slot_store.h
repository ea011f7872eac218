#pragma once

#include <map>
#include <optional>
#include <string>

#include "supervisor/agent/slot_server.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/orders.h"

namespace supervise::supervisor {

/// The snapshot slots that this node's ranks have delivered. A slot is a file in memory, so holding its descriptor here
/// is what lets it outlive its rank. The coordinator says which snapshots to hold.
class SlotStore {
 public:
  void hold(const order::HoldSlots& order);
  /// Does nothing for a snapshot that is not to be held.
  void put(checkpoint::SnapshotId id, int rank, Files::value_type slot);
  /// Serves a sealed snapshot's slots until they are let go of. Returns nothing if it cannot.
  std::optional<RemoteSlots> serve(checkpoint::SnapshotId id, EventLoop& events, const std::string& master_addr);
  /// In rank order.
  [[nodiscard]] Files slots_of(checkpoint::SnapshotId id) const;
  [[nodiscard]] const SlotUsage& usage() const { return usage_; }

 private:
  std::map<checkpoint::SnapshotId, SlotServer::Slots> slots_;
  std::map<checkpoint::SnapshotId, SlotServer> servers_;
  SlotUsage usage_;
};

/// Seals the slots against all writing, and returns what is wrong with them, if anything is. It may block.
std::optional<std::string> validate_slots(const order::Validate& order, const Files& slots);

}  // namespace supervise::supervisor
