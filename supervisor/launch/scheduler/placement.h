#pragma once

#include <string>
#include <vector>

#include "supervise/options.h"

namespace supervise::supervisor {

/// Fills in what the user left to the scheduler. Afterwards `cluster.nodes` is set, and with several nodes so are
/// `master_addr` and `master_port`. Throws Error.
Options placed(Options options, const std::vector<std::string>& command);

}  // namespace supervise::supervisor
