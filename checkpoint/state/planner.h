// Maps the box that a rank wants onto the boxes that are stored, and those onto chunks. It reads nothing itself.
#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/state/shard_index.h"

namespace supervise::checkpoint {

/// Returns the stored boxes that have an element in common with `wanted`.
std::vector<const StoredBox*> boxes_to_read(const Tiling& tiling, const Box& wanted);

/// One stored chunk, and which of its elements are wanted.
struct ChunkRead {
  Part part;
  Box stored;   ///< The box of the part's value. Both boxes count from the start of the whole tensor.
  Box overlap;  ///< What is wanted of that value.
  /// The chunk holds the elements of `overlap` from `first` up to `end`, counted in row-major order.
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// Appends a read for each chunk of a value that holds an element of `wanted`. The value may be a shard or whole.
void plan_chunks(const Catalog& catalog, std::size_t value, const Box& wanted, std::vector<ChunkRead>& reads);

}  // namespace supervise::checkpoint
