#include "checkpoint/state/box_reader.h"

#include <fmt/core.h>

#include <numeric>

#include "checkpoint/state/strided.h"

namespace supervise::checkpoint {
namespace {

std::int64_t index_of(const Extents& offset, const Extents& strides) {
  return std::inner_product(offset.begin(), offset.end(), strides.begin(), std::int64_t{0});
}

}  // namespace

std::vector<ChunkRead> ShardFinder::plan(const ShardedTensor& tensor, const Box& wanted) {
  std::vector<ChunkRead> reads;
  for (const StoredBox* stored : boxes_to_read(snapshot_.shards().tilings[tensor.tiling], wanted))
    plan_chunks(snapshot_.catalog(), find(tensor.whole, *stored), wanted, reads);
  auto missing = static_cast<std::uint64_t>(wanted.volume());
  for (const ChunkRead& read : reads) missing -= static_cast<std::uint64_t>(read.end - read.first);
  if (missing != 0)
    throw Damaged(
        fmt::format("the shards of {} do not cover {}", snapshot_.catalog().label(tensor.whole), wanted.text()));
  return reads;
}

std::size_t ShardFinder::find(const Value& whole, const StoredBox& stored) {
  const std::scoped_lock lock(mutex_);
  snapshot_.list_rank(stored.rank);
  const Catalog& catalog = snapshot_.catalog();
  for (; indexed_ < catalog.values.size(); ++indexed_) {
    const Value& value = catalog.values[indexed_];
    if (value.placement) values_[{value.tracked, value.name, value.placement->offset}] = indexed_;
  }
  const auto found = values_.find({whole.tracked, whole.name, stored.box.offset});
  if (found == values_.end() || catalog.values[found->second].info != TensorInfo{whole.info.dtype, stored.box.shape}) {
    throw Damaged(fmt::format("the shard {} of {} is missing from the values of rank {}", stored.box.text(),
                              catalog.label(whole), stored.rank));
  }
  return found->second;
}

void read_into(const Contents& contents, const ChunkRead& read, const Destination& into, Scratch& scratch) {
  const TensorInfo overlap{contents.catalog().values[read.part.value].info.dtype, read.overlap.shape};
  const auto width = static_cast<std::int64_t>(size_of(overlap.dtype));
  const auto start = static_cast<std::uint64_t>(read.first * width);
  const auto size = static_cast<std::size_t>((read.end - read.first) * width);
  const std::int64_t corner = index_of(read.overlap.seen_from(into.box.offset).offset, into.strides);
  const Strided to(into.data + corner * width, overlap, into.strides);

  const std::span wanted = to.plain() ? std::span(to.data() + start, size) : scratch.wanted.take(size);
  if (size == read.part.size) {
    contents.read(read.part, wanted);
  } else {
    const std::span chunk = scratch.chunk.take(read.part.size);
    contents.read(read.part, chunk);
    // The overlap's first element may lie in an earlier chunk, but only the elements in this one are touched.
    const Extents strides = row_major_strides(read.stored.shape);
    const std::int64_t from_chunk = index_of(read.overlap.seen_from(read.stored.offset).offset, strides) * width -
                                    static_cast<std::int64_t>(read.part.offset);
    Strided(chunk.data() + from_chunk, overlap, strides).gather(start, wanted);
  }
  if (!to.plain()) to.scatter(start, wanted);
}

void read_part_of_box(const Contents& contents, const PlanBox& plan, const Box& box, DType dtype, const Part& part,
                      std::span<std::byte> into) {
  const std::size_t width = size_of(dtype);
  Box wanted = Box::of_range(box.shape, static_cast<std::int64_t>(part.offset / width),
                             static_cast<std::int64_t>(part.size / width));
  for (std::size_t axis = 0; axis < box.offset.size(); ++axis) wanted.offset[axis] += box.offset[axis];
  const Destination destination{wanted, into.data(), row_major_strides(wanted.shape)};
  thread_local Scratch scratch;
  for (const ChunkRead& read : plan(wanted)) read_into(contents, read, destination, scratch);
}

}  // namespace supervise::checkpoint
