// The port on which the other nodes reach node 0.
#pragma once

#include <optional>
#include <string>

#include "checkpoint/io/descriptor.h"
#include "supervise/options.h"

namespace supervise::supervisor {

/// The socket on which the other nodes reach this one, if this is node 0: because it was told so, or because it has the
/// master's address and was the first to take its port. It may block for a while. Throws Error.
std::optional<Descriptor> listen_if_master(const Cluster& cluster);

/// As in "node-7:29500".
std::string master_endpoint(const Cluster& cluster);

}  // namespace supervise::supervisor
