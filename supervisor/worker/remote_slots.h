#pragma once

#include <memory>

#include "checkpoint/state/snapshot.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

/// Opens a snapshot from this node's slots and those that the order names on other nodes. Only what is loaded crosses
/// the network, straight into its place. Throws as checkpoint::open_slots() does, and std::system_error.
std::unique_ptr<checkpoint::Snapshot> open_snapshot_in_memory(const to_rank::Load& order, const Files& own_slots);

}  // namespace supervise::supervisor
