// Which rank stores which box of each sharded tensor. It is all that a rank needs to find the shards that it wants.
#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/state/catalog.h"

namespace supervise::checkpoint {

struct StoredBox {
  int rank = 0;
  Box box;

  bool operator==(const StoredBox&) const = default;
};

/// The shards of one tensor, which cover each of its elements exactly once.
using Tiling = std::vector<StoredBox>;

struct ShardedTensor {
  Value whole;             ///< Describes it as if it were one replicated value.
  std::size_t tiling = 0;  ///< An index into ShardIndex::tilings.

  bool operator==(const ShardedTensor&) const = default;
};

/// A model has many tensors but few shapes, so tensors that are cut alike share their tiling. That keeps the index of
/// a job with a thousand ranks small enough for each of them to read.
struct ShardIndex {
  std::vector<ShardedTensor> tensors;  ///< In the order of their first shards.
  std::vector<Tiling> tilings;

  bool operator==(const ShardIndex&) const = default;
};

/// Indexes the shards in the catalog of all ranks. Throws RanksDisagree unless they fit together.
ShardIndex index_shards(const Catalog& catalog);

void write_shard_index(WireWriter& out, const ShardIndex& index);
ShardIndex read_shard_index(WireReader& in, std::size_t tracked, int ranks);

}  // namespace supervise::checkpoint
