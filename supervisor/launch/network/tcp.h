// The sockets between nodes. All are non-blocking.
#pragma once

#include <optional>
#include <string>

#include "checkpoint/io/descriptor.h"
#include "supervise/options.h"

namespace supervise::supervisor {

/// The socket on which the other nodes reach this one, if this is node 0: because it was told so, or because it has the
/// master's address and was the first to take its port. It may block for a while. Throws Error.
std::optional<Descriptor> listen_if_master(const Cluster& cluster);

/// Empty if nobody is waiting.
Descriptor accept_node(const Descriptor& listener);

/// Blocks for a few seconds at most, after looking the name up. Throws std::runtime_error, which gives the cause alone.
Descriptor connect_to_master(const Cluster& cluster);

/// As in "node-7:29500".
std::string master_endpoint(const Cluster& cluster);

}  // namespace supervise::supervisor
