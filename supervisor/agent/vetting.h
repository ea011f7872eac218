#pragma once

#include <optional>
#include <string>

#include "supervisor/coordinator/commands.h"

namespace supervise::supervisor {

/// Freezes the snapshot's slots on this node, and returns what is wrong with them, if anything is. It may block.
std::optional<std::string> find_fault(const Staged& staged);

}  // namespace supervise::supervisor
