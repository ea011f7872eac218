#include "checkpoint/state/shard_index.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "checkpoint/codec/wire.h"
#include "checkpoint/state/dtype.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {
namespace {

/// Returns what keeps the boxes from covering each element of the tensor exactly once, or an empty string.
std::string flaw_in(Tiling tiling, const Extents& whole) {
  // Sorted by their first rows, each box needs to be compared only with those that begin before it ends.
  std::ranges::sort(tiling, {}, [](const StoredBox& stored) -> const Extents& { return stored.box.offset; });
  std::int64_t covered = 0;
  for (auto one = tiling.begin(); one != tiling.end(); ++one) {
    for (auto other = one + 1; other != tiling.end(); ++other) {
      if (!whole.empty() && other->box.offset[0] >= one->box.offset[0] + one->box.shape[0]) break;
      if (const auto common = intersect(one->box, other->box))
        return fmt::format("ranks {} and {} both store {}", one->rank, other->rank, common->text());
    }
    covered += one->box.volume();
  }
  const std::int64_t elements = Box::all_of(whole).volume();
  return covered == elements ? "" : fmt::format("they hold only {} of its {} elements", covered, elements);
}

Value whole_of(Value value, const Extents& shape) {
  value.info.shape = shape;
  value.bytes = byte_count(value.info).value();
  return {.name = std::move(value.name),
          .info = value.info,
          .bytes = value.bytes,
          .grid = choose_grid(value.info, value.bytes),
          .tracked = value.tracked,
          .values = value.values};
}

}  // namespace

ShardIndex index_shards(const Catalog& catalog) {
  ShardIndex index;
  std::map<std::pair<std::uint32_t, std::string_view>, std::size_t> places;
  std::vector<std::vector<const Value*>> shards;
  for (const Value& value : catalog.values) {
    if (!value.placement) continue;
    const auto [place, added] = places.try_emplace({value.tracked, value.name}, shards.size());
    if (added) shards.emplace_back();
    shards[place->second].push_back(&value);
  }
  for (const Value& value : catalog.values) {
    if (!value.placement && !places.empty() && places.contains({value.tracked, value.name}))
      throw RanksDisagree(catalog.label(value) + " is saved both in shards and whole");
  }

  for (const auto& of_tensor : shards) {
    const Value& first = *of_tensor.front();
    const Value whole = whole_of(first, first.placement->whole);
    Tiling tiling;
    for (const Value* shard : of_tensor) {
      if (const TensorInfo info{shard->info.dtype, shard->placement->whole}; info != whole.info) {
        throw RanksDisagree(fmt::format("{} is {} on rank {}, but {} on rank {}", catalog.label(first),
                                        describe_type(Kind::tensor, whole.info), first.rank,
                                        describe_type(Kind::tensor, info), shard->rank));
      }
      if (shard->bytes > 0) tiling.push_back({shard->rank, shard->box()});
    }
    const auto same = std::ranges::find_if(index.tensors, [&](const ShardedTensor& earlier) {
      return earlier.whole.info.shape == whole.info.shape && index.tilings[earlier.tiling] == tiling;
    });
    const std::size_t place = same == index.tensors.end() ? index.tilings.size() : same->tiling;
    if (place == index.tilings.size()) {
      if (const std::string flaw = flaw_in(tiling, whole.info.shape); !flaw.empty())
        throw RanksDisagree(fmt::format("the shards of {} do not fit together: {}", catalog.label(whole), flaw));
      index.tilings.push_back(std::move(tiling));
    }
    index.tensors.push_back({whole, place});
  }
  return index;
}

void write_shard_index(WireWriter& out, const ShardIndex& index) {
  out.number(index.tilings.size());
  for (const Tiling& tiling : index.tilings) {
    out.number(tiling.size());
    for (const auto& [rank, box] : tiling) {
      out.number(rank);
      out.numbers(box.offset);
      out.numbers(box.shape);
    }
  }
  out.number(index.tensors.size());
  for (const auto& [whole, tiling] : index.tensors) {
    out.number(whole.tracked);
    out.text(whole.name);
    out.number(whole.values);
    out.number(whole.info.dtype);
    out.numbers(whole.info.shape);
    out.number(tiling);
  }
}

ShardIndex read_shard_index(WireReader& in, std::size_t tracked, int ranks) {
  ShardIndex index;
  index.tilings.resize(in.count());
  for (Tiling& tiling : index.tilings) {
    tiling.resize(in.count(3));
    for (StoredBox& stored : tiling) stored = {in.number(ranks - 1), {in.numbers(), in.numbers()}};
  }
  std::vector<std::optional<Extents>> checked_for(index.tilings.size());
  for (std::size_t left = in.count(); left > 0; --left) {
    Value value;
    value.tracked = in.number<std::uint32_t>();
    value.name = in.text();
    value.values = in.choice(Values::any, "the range of values");
    value.info = {in.choice(last_dtype, "the element type"), in.numbers()};
    const auto tiling = in.number<std::size_t>();
    const Extents& shape = value.info.shape;
    in.require(value.tracked < tracked && tiling < index.tilings.size() && can_be_sharded(value.info),
               "describes an impossible tensor");
    const auto fits = [&](const StoredBox& stored) { return stored.box.lies_in(shape); };
    in.require(checked_for[tiling] == shape || std::ranges::all_of(index.tilings[tiling], fits),
               "places a shard outside its tensor");
    checked_for[tiling] = shape;
    index.tensors.push_back({whole_of(value, shape), tiling});
  }
  return index;
}

}  // namespace supervise::checkpoint
