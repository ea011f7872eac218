// The Sampler's arithmetic. A checkpoint holds only a position in the order of samples, so a later version that changed
// this order would resume old runs on the wrong data.
#pragma once

#include <cstdint>

#include "checkpoint/state/snapshot.h"
#include "supervise/sampler.h"

namespace supervise::supervisor {

/// The sample at a position of the endless sequence of epochs.
std::int64_t sample_at(const SamplerOptions& options, std::int64_t position);

/// Returns one rank's part of the global batch that begins at `position`, cut into micro-batches.
Batch partition_batch(const SamplerOptions& options, std::int64_t position, checkpoint::Place place);

}  // namespace supervise::supervisor
