#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/io/thread_pool.h"
#include "checkpoint/state/box_reader.h"
#include "checkpoint/state/index.h"
#include "checkpoint/state/paths.h"
#include "checkpoint/state/snapshot.h"
#include "checkpoint/state/strided.h"
#include "checkpoint/state/upload.h"

namespace supervise::checkpoint {
namespace {

/// The values that `rank` saved, in its order, for each tracked name. Shards are left out.
std::vector<std::vector<std::size_t>> saved_by(const Catalog& catalog, int rank) {
  std::vector<std::size_t> own;
  std::vector<std::size_t> replicated;
  for (std::size_t i = 0; i < catalog.values.size(); ++i) {
    if (catalog.values[i].replicated()) {
      replicated.push_back(i);
    } else if (catalog.values[i].rank == rank && !catalog.values[i].placement) {
      own.push_back(i);
    }
  }
  std::vector<std::vector<std::size_t>> groups(catalog.tracked.size());
  auto next_own = own.begin();
  auto next_replicated = replicated.begin();
  for (std::size_t position = 0; position < own.size() + replicated.size(); ++position) {
    const bool is_own = next_own != own.end() &&
                        (catalog.values[*next_own].position <= position || next_replicated == replicated.end());
    const std::size_t index = is_own ? *next_own++ : *next_replicated++;
    groups[catalog.values[index].tracked].push_back(index);
  }
  return groups;
}

std::vector<const ShardedTensor*> sharded_in(const Snapshot& snapshot, std::size_t tracked) {
  std::vector<const ShardedTensor*> found;
  for (const ShardedTensor& tensor : snapshot.shards().tensors) {
    if (tensor.whole.tracked == tracked) found.push_back(&tensor);
  }
  return found;
}

/// A box of a tensor, shown as a value of its own so that an Uploader can take it.
class BoxContents final : public Contents {
 public:
  BoxContents(const Contents& source, PlanBox plan, Box box, DType dtype)
      : source_(source), plan_(std::move(plan)), box_(std::move(box)) {
    constexpr std::uint64_t chunk_bytes = 4 << 20;
    Value& value = catalog_.values.emplace_back(Value{.info = {dtype, box_.shape}});
    value.bytes = byte_count(value.info).value();
    value.grid = choose_grid(value.info, value.bytes, chunk_bytes);
  }

  [[nodiscard]] const Catalog& catalog() const override { return catalog_; }
  void read(const Part& part, std::span<std::byte> into) const override {
    read_part_of_box(source_, plan_, box_, catalog_.values[0].info.dtype, part, into);
  }

 private:
  const Contents& source_;
  PlanBox plan_;
  Box box_;
  Catalog catalog_;
};

/// What the Readers of one load share.
struct Loading {
  Snapshot& snapshot;
  Place place;
  ThreadPool pool{place.local_ranks};
  Uploader uploader = {};
  ShardFinder finder{snapshot};

  [[nodiscard]] bool resized() const { return place.ranks != snapshot.info().ranks; }
};

/// The StateReader that the `load` of one tracked name is given.
class Reader final : public StateReader {
 public:
  Reader(Loading& loading, std::size_t tracked, std::vector<std::size_t> values)
      : loading_(loading),
        snapshot_(loading.snapshot),
        catalog_(snapshot_.catalog()),
        tracked_(catalog_.tracked[tracked]),
        values_(std::move(values)),
        sharded_(sharded_in(snapshot_, tracked)),
        unread_(values_.size() + sharded_.size(), true),
        index_(unread_.size()),
        scratch_(loading.pool.lanes()) {
    for (std::size_t i = 0; i < unread_.size(); ++i) {
      const std::string_view name = at(i).name;
      index_.find_or_add(hash_(name), i, [&](std::size_t other) { return at(other).name == name; });
    }
  }

  [[nodiscard]] std::vector<std::string> names() const override {
    std::vector<std::string> all(unread_.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = at(i).name;
    return all;
  }
  [[nodiscard]] bool has(std::string_view name) const override { return find(name).has_value(); }
  [[nodiscard]] TensorInfo describe(std::string_view name) const override {
    const Value& value = at(locate(name));
    if (value.kind != Kind::tensor) throw mismatch(value, "a tensor");
    return value.info;
  }

  void tensor(std::string_view name, const MutableTensorView& into) override {
    const TensorInfo info{into.dtype, into.shape};
    const std::size_t i = take(name, Kind::tensor, info);
    if (at(i).bytes == 0) return;
    require_memory(at(i), into);
    if (i >= values_.size()) return fill_box(i, at(i).box(), into);
    fill(values_[i], Strided(into.data, info, into.strides, into.cuda));
  }
  void shard(std::string_view name, const MutableTensorView& into, const Shard& shard) override {
    const std::size_t i = take(name, Kind::tensor, {into.dtype, shard.whole});
    if (std::ranges::count(into.shape, 0) > 0) return;
    const Box box{shard.offset, into.shape};
    if (!box.lies_in(shard.whole) || !can_be_sharded(at(i).info))
      throw std::invalid_argument(fmt::format("{} has no shard {}", catalog_.label(at(i)), box.text()));
    require_memory(at(i), into);
    fill_box(i, box, into);
  }
  [[nodiscard]] bool is_sharded(std::string_view name) const override { return locate(name) >= values_.size(); }
  std::int64_t integer(std::string_view name) override { return scalar<std::int64_t>(name, Kind::integer); }
  double real(std::string_view name) override { return scalar<double>(name, Kind::real); }
  std::string bytes(std::string_view name) override {
    const std::size_t index = values_[take(name, Kind::bytes)];
    std::string result(catalog_.values[index].bytes, '\0');
    fill(index, Strided(result.data(), {}, {}));
    return result;
  }
  void skip(std::string_view name) override { unread_[locate(name)] = false; }

  [[nodiscard]] int rank() const override { return loading_.place.rank; }
  [[nodiscard]] bool resized() const override { return loading_.resized(); }

  void check_all_read() const {
    const auto first = std::find(unread_.begin(), unread_.end(), true);
    if (first == unread_.end()) return;
    const Value& value = at(static_cast<std::size_t>(first - unread_.begin()));
    const auto more = std::count(first + 1, unread_.end(), true);
    throw StateMismatch(fmt::format("the checkpoint has {} ({}){}, which the program does not load",
                                    catalog_.label(value), describe_type(value.kind, value.info),
                                    more > 0 ? fmt::format(" and {} more", more) : ""));
  }

 private:
  /// The sharded tensors are numbered after the other values. Planning a read may move those, so keep no reference.
  [[nodiscard]] const Value& at(std::size_t i) const {
    return i < values_.size() ? catalog_.values[values_[i]] : sharded_[i - values_.size()]->whole;
  }

  void require_memory(const Value& value, const MutableTensorView& into) const {
    if (into.data == nullptr || (!into.strides.empty() && into.strides.size() != into.shape.size()))
      throw std::invalid_argument(catalog_.label(value) + " needs memory, with one stride a dimension, to load into");
  }

  [[nodiscard]] std::optional<std::uint32_t> find(std::string_view name) const {
    return index_.find(hash_(name), [&](std::size_t i) { return at(i).name == name; });
  }

  [[nodiscard]] std::size_t locate(std::string_view name) const {
    if (const auto found = find(name)) return *found;
    throw StateMismatch(
        fmt::format("the program loads {} in {}, which the checkpoint does not have", quote(name), quote(tracked_)));
  }

  [[nodiscard]] StateMismatch mismatch(const Value& value, std::string_view wanted) const {
    return StateMismatch(fmt::format("{} is {} in the checkpoint, but {} in the program", catalog_.label(value),
                                     describe_type(value.kind, value.info), wanted));
  }

  /// Marks a value as read, and returns its number for at().
  std::size_t take(std::string_view name, Kind kind, const TensorInfo& info = {}) {
    const std::size_t i = locate(name);
    if (at(i).kind != kind || (kind == Kind::tensor && at(i).info != info)) {
      throw mismatch(at(i), describe_type(kind, info));
    }
    unread_[i] = false;
    return i;
  }

  template <typename T>
  T scalar(std::string_view name, Kind kind) {
    T result{};
    fill(values_[take(name, kind)], Strided(&result, {}, {}));
    return result;
  }

  void fill(std::size_t index, const Strided& memory) {
    if (const auto original = catalog_.values[index].tied) index = *original;
    if (memory.cuda()) return loading_.uploader.upload(snapshot_, index, memory, loading_.pool);
    const auto read_chunk = [&](std::size_t chunk, std::size_t lane) {
      const Part part = catalog_.part(index, chunk);
      if (memory.plain()) return snapshot_.read(part, {memory.data() + part.offset, part.size});
      const std::span buffer = scratch_[lane].chunk.take(part.size);
      snapshot_.read(part, buffer);
      memory.scatter(part.offset, buffer);
    };
    for_each_read(catalog_.values[index].chunks(), memory, read_chunk);
  }

  void fill_box(std::size_t i, const Box& box, const MutableTensorView& into) {
    const auto plan = [&](const Box& wanted) {
      if (i >= values_.size()) return loading_.finder.plan(*sharded_[i - values_.size()], wanted);
      std::vector<ChunkRead> reads;
      plan_chunks(catalog_, values_[i], wanted, reads);
      return reads;
    };
    // This also lists all ranks that hold a part of the box, before any thread reads.
    const std::vector<ChunkRead> reads = plan(box);
    const Strided memory(into.data, {into.dtype, into.shape}, into.strides, into.cuda);
    if (into.cuda) {
      const BoxContents contents(snapshot_, plan, box, into.dtype);
      return loading_.uploader.upload(contents, 0, memory, loading_.pool);
    }
    const Destination destination{box, memory.data(),
                                  into.strides.empty() ? row_major_strides(into.shape) : into.strides};
    const auto read_chunk = [&](std::size_t read, std::size_t lane) {
      read_into(snapshot_, reads[read], destination, scratch_[lane]);
    };
    for_each_read(reads.size(), memory, read_chunk);
  }

  /// Runs the reads in parallel, unless `memory` is expanded: its elements then share addresses.
  void for_each_read(std::size_t count, const Strided& memory, const auto& read) {
    if (count > 1 && !memory.expanded()) return loading_.pool.run(count, read);
    for (std::size_t index = 0; index < count; ++index) read(index, 0);
  }

  Loading& loading_;
  const Snapshot& snapshot_;
  const Catalog& catalog_;
  std::string tracked_;
  std::vector<std::size_t> values_;
  std::vector<const ShardedTensor*> sharded_;
  std::vector<bool> unread_;
  Index index_;
  std::hash<std::string_view> hash_;
  std::vector<Scratch> scratch_;  ///< For each lane.
};

/// Throws the mismatches that the catalog alone shows, before any `load` has changed the trainer's state.
void check_match(Snapshot& snapshot, Place place, const std::vector<Tracked>& tracked) {
  const Catalog& catalog = snapshot.catalog();
  for (const Tracked& each : tracked) {
    if (std::count(catalog.tracked.begin(), catalog.tracked.end(), each.name) == 0) {
      throw StateMismatch(fmt::format("the program tracks {}, which the checkpoint does not have", quote(each.name)));
    }
  }
  for (const std::string& name : catalog.tracked) {
    if (std::none_of(tracked.begin(), tracked.end(), [&](const Tracked& each) { return each.name == name; })) {
      throw StateMismatch(fmt::format("the checkpoint has {}, which the program does not track", quote(name)));
    }
  }
  if (place.ranks == snapshot.info().ranks) return;
  // Any rank may have saved per-rank state, so the ranks divide the search among them. One refusal stops them all.
  for (int rank = place.rank; rank < snapshot.info().ranks; rank += place.ranks) snapshot.list_rank(rank);
  for (const Value& value : catalog.values) {
    if (value.scope != Scope::per_rank) continue;
    throw StateMismatch(fmt::format("{} is per-rank state, and the rank count is {} in the checkpoint, but {} now",
                                    catalog.label(value), snapshot.info().ranks, place.ranks));
  }
}

}  // namespace

void load(Snapshot& snapshot, Place place, const std::vector<Tracked>& tracked) {
  check_match(snapshot, place, tracked);
  Loading loading{snapshot, place};
  const int saver = loading.resized() ? 0 : place.rank;
  snapshot.list_rank(saver);
  const Catalog& catalog = snapshot.catalog();
  const auto groups = saved_by(catalog, saver);
  for (const auto& [name, state] : tracked) {
    const auto group = static_cast<std::size_t>(std::ranges::find(catalog.tracked, name) - catalog.tracked.begin());
    Reader reader(loading, group, groups[group]);
    state.load(reader);
    reader.check_all_read();
  }
  snapshot.check_not_overwritten();
}

}  // namespace supervise::checkpoint
