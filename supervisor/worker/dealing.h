// The Sampler's arithmetic. Checkpoints hold only a position, so the order can never change.
#pragma once

#include <cstdint>

#include "checkpoint/state/snapshot.h"
#include "supervise/sampler.h"

namespace supervise::supervisor {

/// The sample at a position of the endless sequence of epochs.
std::int64_t sample_at(const SamplerOptions& options, std::int64_t position);

/// One rank's share of the global batch that begins at `position`.
Batch partition_batch(const SamplerOptions& options, std::int64_t position, checkpoint::Place place);

}  // namespace supervise::supervisor
