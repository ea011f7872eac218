#pragma once

#include <filesystem>

#include "supervise/options.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/protocol/orders.h"

namespace supervise::supervisor {

/// A TCP port that is free now, and that this process has not handed out before. A restarted rank that met the last
/// attempt's store would read stale addresses from it, and hang.
int fresh_port();

std::filesystem::path error_file(const std::filesystem::path& attempt_folder, int rank);

/// Adds what every process of the attempt gets to `base`: with -n, that includes torchrun's variables.
Environment pool_environment(Environment base, const Environment& settings, const order::Start& start,
                             const Options& options);

/// Adds the variables that differ between ranks.
Environment rank_environment(Environment pool, const NodeAssignment& assignment, int local_rank,
                             const std::filesystem::path& attempt_folder);

/// Whether the settings of PyTorch's CUDA allocator in these variables leave expandable segments to us.
bool may_expand_segments(const Environment& variables);

}  // namespace supervise::supervisor
