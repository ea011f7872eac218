// What the nodes report, added up to what one node with the whole pool would have reported. Each vector is by node.
#pragma once

#include <optional>
#include <vector>

#include "supervisor/coordinator/commands.h"

namespace supervise::supervisor {

/// The node with the least headroom gives the memory figures.
PoolSample merge_samples(const std::vector<PoolSample>& samples, const std::vector<Seat>& seats);

/// The memory evidence is that of the node on which memory is known to have run out, else that of `suspect`.
Remains merge_remains(std::vector<Remains> remains, int suspect);

/// The little that is known of a pool whose node was lost.
Remains presumed_remains(const Seat& seat, const PoolSample& last_sample);

}  // namespace supervise::supervisor
