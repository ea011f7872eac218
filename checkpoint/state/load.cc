#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/io/thread_pool.h"
#include "checkpoint/state/index.h"
#include "checkpoint/state/paths.h"
#include "checkpoint/state/snapshot.h"
#include "checkpoint/state/strided.h"
#include "checkpoint/state/upload.h"

namespace supervise::checkpoint {
namespace {

/// The values that `rank` saved, in its order, for each tracked name.
std::vector<std::vector<std::size_t>> saved_by(const Catalog& catalog, int rank) {
  std::vector<std::size_t> own;
  std::vector<std::size_t> replicated;
  for (std::size_t i = 0; i < catalog.values.size(); ++i) {
    if (catalog.values[i].replicated()) {
      replicated.push_back(i);
    } else if (catalog.values[i].rank == rank) {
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

/// The StateReader that the `load` of one tracked name is given.
class Reader final : public StateReader {
 public:
  Reader(const Snapshot& snapshot, Place place, ThreadPool& pool, Uploader& uploader, std::string tracked,
         std::vector<std::size_t> values)
      : snapshot_(snapshot),
        catalog_(snapshot.catalog()),
        place_(place),
        pool_(pool),
        uploader_(uploader),
        tracked_(std::move(tracked)),
        values_(std::move(values)),
        unread_(values_.size(), true),
        index_(values_.size()),
        buffers_(pool.lanes()) {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const std::string_view name = at(i).name;
      index_.find_or_add(hash_(name), i, [&](std::size_t other) { return at(other).name == name; });
    }
  }

  [[nodiscard]] std::vector<std::string> names() const override {
    std::vector<std::string> all(values_.size());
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
    const std::size_t index = take(name, Kind::tensor, info);
    const Value& value = catalog_.values[index];
    if (value.bytes == 0) return;
    if (into.data == nullptr || (!into.strides.empty() && into.strides.size() != into.shape.size())) {
      throw std::invalid_argument(catalog_.label(value) + " needs memory, with one stride a dimension, to load into");
    }
    fill(index, Strided(into.data, info, into.strides, into.cuda));
  }
  std::int64_t integer(std::string_view name) override { return scalar<std::int64_t>(name, Kind::integer); }
  double real(std::string_view name) override { return scalar<double>(name, Kind::real); }
  std::string bytes(std::string_view name) override {
    const std::size_t index = take(name, Kind::bytes);
    std::string result(catalog_.values[index].bytes, '\0');
    fill(index, Strided(result.data(), {}, {}));
    return result;
  }
  void skip(std::string_view name) override { unread_[locate(name)] = false; }

  [[nodiscard]] int rank() const override { return place_.rank; }
  [[nodiscard]] bool resized() const override { return place_.ranks != snapshot_.info().ranks; }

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
  [[nodiscard]] const Value& at(std::size_t i) const { return catalog_.values[values_[i]]; }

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

  /// Marks a value as read, and returns its index in the catalog.
  std::size_t take(std::string_view name, Kind kind, const TensorInfo& info = {}) {
    const std::size_t i = locate(name);
    if (at(i).kind != kind || (kind == Kind::tensor && at(i).info != info)) {
      throw mismatch(at(i), describe_type(kind, info));
    }
    unread_[i] = false;
    return values_[i];
  }

  template <typename T>
  T scalar(std::string_view name, Kind kind) {
    T result{};
    fill(take(name, kind), Strided(&result, {}, {}));
    return result;
  }

  void fill(std::size_t index, const Strided& memory) {
    if (const auto original = catalog_.values[index].tied) index = *original;
    if (memory.cuda()) return uploader_.upload(snapshot_, index, memory, pool_);
    const auto read_chunk = [&](std::size_t chunk, std::size_t lane) {
      const Part part = catalog_.part(index, chunk);
      if (memory.plain()) return snapshot_.read(part, {memory.data() + part.offset, part.size});
      const std::span buffer = buffers_[lane].take(part.size);
      snapshot_.read(part, buffer);
      memory.scatter(part.offset, buffer);
    };
    const std::uint64_t chunks = catalog_.values[index].chunks();
    if (chunks > 1 && !memory.expanded()) return pool_.run(chunks, read_chunk);
    for (std::uint64_t chunk = 0; chunk < chunks; ++chunk) read_chunk(chunk, 0);
  }

  const Snapshot& snapshot_;
  const Catalog& catalog_;
  Place place_;
  ThreadPool& pool_;
  Uploader& uploader_;
  std::string tracked_;
  std::vector<std::size_t> values_;
  std::vector<bool> unread_;
  Index index_;
  std::hash<std::string_view> hash_;
  std::vector<Buffer> buffers_;
};

/// Throws the mismatches that the catalog alone shows, before any `load` has changed the trainer's state.
void check_match(const Snapshot& snapshot, Place place, const std::vector<Tracked>& tracked) {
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
  for (const Value& value : catalog.values) {
    if (value.scope != Scope::per_rank) continue;
    throw StateMismatch(fmt::format("{} is per-rank state, and the rank count is {} in the checkpoint, but {} now",
                                    catalog.label(value), snapshot.info().ranks, place.ranks));
  }
}

}  // namespace

void load(Snapshot& snapshot, Place place, const std::vector<Tracked>& tracked) {
  check_match(snapshot, place, tracked);
  const auto& names = snapshot.catalog().tracked;
  const auto groups = saved_by(snapshot.catalog(), place.ranks == snapshot.info().ranks ? place.rank : 0);
  ThreadPool pool(place.local_ranks);
  Uploader uploader;
  for (const auto& [name, state] : tracked) {
    const auto group = static_cast<std::size_t>(std::find(names.begin(), names.end(), name) - names.begin());
    Reader reader(snapshot, place, pool, uploader, name, groups[group]);
    state.load(reader);
    reader.check_all_read();
  }
  snapshot.check_not_overwritten();
}

}  // namespace supervise::checkpoint
