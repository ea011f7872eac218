// Reads boxes of tensors, however they were cut when they were saved. planner.h says which chunks that takes.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "checkpoint/state/planner.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {

/// Finds the chunks that hold a box of a sharded tensor. It has the snapshot list only the ranks that store a part of
/// that box. Several threads may use it at once only if the snapshot lists all ranks already.
class ShardFinder {
 public:
  explicit ShardFinder(Snapshot& snapshot) : snapshot_(snapshot) {}

  /// Throws Damaged if a shard is not where the snapshot's index says.
  [[nodiscard]] std::vector<ChunkRead> plan(const ShardedTensor& tensor, const Box& wanted);

 private:
  [[nodiscard]] std::size_t find(const Value& whole, const StoredBox& stored);

  Snapshot& snapshot_;
  std::mutex mutex_;                                                               ///< It guards the two members below.
  std::map<std::tuple<std::uint32_t, std::string, Extents>, std::size_t> values_;  ///< By tracked, name and offset.
  std::size_t indexed_ = 0;  ///< How many of the catalog's values have been looked at.
};

/// Host memory that is to hold a box of a tensor.
struct Destination {
  Box box;
  std::byte* data = nullptr;
  Extents strides;  ///< In elements.
};

/// What one thread needs for read_into().
struct Scratch {
  Buffer chunk;
  Buffer wanted;
};

/// Reads one chunk, and puts what is wanted of it in its place. Several threads may fill one destination.
void read_into(const Contents& contents, const ChunkRead& read, const Destination& into, Scratch& scratch);

/// Returns the reads for a box of one tensor.
using PlanBox = std::function<std::vector<ChunkRead>(const Box&)>;

/// Fills `into` with one part of a contiguous copy of `box`. The part must be a box itself, as choose_grid() makes it.
void read_part_of_box(const Contents& contents, const PlanBox& plan, const Box& box, DType dtype, const Part& part,
                      std::span<std::byte> into);

}  // namespace supervise::checkpoint
