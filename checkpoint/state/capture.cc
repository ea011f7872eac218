#include "checkpoint/state/capture.h"

#include <algorithm>
#include <array>
#include <bit>
#include <queue>
#include <stdexcept>

#include "checkpoint/slot/layout.h"
#include "checkpoint/state/index.h"
#include "checkpoint/state/paths.h"

namespace supervise::checkpoint {
namespace {

void check_names_differ(const Catalog& catalog) {
  Index index(catalog.values.size());
  for (const Value& value : catalog.values) {
    const auto same = [&](std::size_t i) {
      const Value& other = catalog.values[i];
      const bool are_two_shards = other.placement && value.placement && other.placement != value.placement;
      return other.tracked == value.tracked && other.name == value.name && !are_two_shards;
    };
    if (index.find_or_add(std::hash<std::string>()(value.name) + value.tracked, value.position, same)) {
      throw std::invalid_argument(catalog.label(value) + " is saved twice");
    }
  }
}

void check_view(const Catalog& catalog, const Value& value, const TensorView& view) {
  const auto require = [&](bool condition, const char* problem) {
    if (!condition) throw std::invalid_argument(catalog.label(value) + " " + problem);
  };
  require(view.dtype == value.info.dtype && view.shape == value.info.shape, "is not as it was described");
  require(view.strides.empty() || view.strides.size() == view.shape.size(), "needs one stride a dimension");
  require(view.data != nullptr || value.bytes == 0, "has no memory");
}

/// The same on every rank, whatever its C++ library.
std::uint64_t number_for(std::string_view name) {
  return std::bit_cast<std::array<std::uint64_t, 2>>(hash_of(std::as_bytes(std::span(name))))[0];
}

/// Hashes a value so that ranks can compare it.
Hash digest_of(const Value& value, const Strided& memory) {
  if (value.kind != Kind::tensor) return hash_of({memory.data(), value.bytes});
  return hash_of_samples(memory, value.info.dtype, value.bytes);
}

}  // namespace

Hash hash_of_samples(const Strided& memory, DType dtype, std::uint64_t bytes) {
  constexpr std::size_t stretch = 64;
  constexpr std::size_t stretches = 16;
  std::array<std::byte, stretch * stretches> space;
  const std::span sample(space.data(), std::min<std::uint64_t>(bytes, space.size()));
  if (bytes > space.size()) {
    const std::size_t width = size_of(dtype);
    for (std::size_t i = 0; i < stretches; ++i)
      memory.gather((bytes - stretch) / width * i / (stretches - 1) * width, sample.subspan(i * stretch, stretch));
  } else if (bytes > 0) {
    memory.gather(0, sample);
  }
  return hash_of(sample);
}

void ValueWriter::tensor(std::string_view name, TensorView view, Scope scope, Values values) {
  add(name, Kind::tensor, std::move(view), scope, values);
}

void ValueWriter::integer(std::string_view name, std::int64_t value, Scope scope) {
  add_copy(name, Kind::integer, {reinterpret_cast<const char*>(&value), sizeof value}, {DType::int64, {}}, scope);
}

void ValueWriter::real(std::string_view name, double value, Scope scope) {
  add_copy(name, Kind::real, {reinterpret_cast<const char*>(&value), sizeof value}, {DType::float64, {}}, scope);
}

void ValueWriter::bytes(std::string_view name, std::string_view value, Scope scope) {
  add_copy(name, Kind::bytes, value, {DType::uint8, {std::ssize(value)}}, scope);
}

void ValueWriter::add_copy(std::string_view name, Kind kind, std::string_view bytes, TensorInfo info, Scope scope) {
  const auto copy = std::make_shared<const std::string>(bytes);
  add(name, kind, {copy->data(), info.dtype, std::move(info.shape), {}, copy}, scope, Values::any);
}

class Capture::Recorder final : public ValueWriter {
 public:
  explicit Recorder(Capture& capture) : capture_(capture), catalog_(capture.rank_catalog_.catalog) {}

  void tensor_on_demand(std::string_view name, const TensorInfo& info, const std::function<TensorView()>& fetch,
                        Scope scope, Values values) override {
    capture_.unfetched_[append(describe(name, Kind::tensor, info, scope, values))] = fetch;
  }

  void shard(std::string_view name, TensorView view, const Shard& shard, Values values) override {
    capture_.sharded_ = true;
    Value value = describe(name, Kind::tensor, {view.dtype, view.shape}, Scope::resizable, values);
    const TensorInfo whole{view.dtype, shard.whole};
    require(value, can_be_sharded(whole), "is a shard of an impossible shape");
    require(value, shard.replica >= 0 && shard.replica < shard.replicas, "must have a replica below its replicas");
    if (value.bytes == 0 && byte_count(whole) != 0) return;
    value.placement = {shard.whole, value.bytes == 0 ? Extents(shard.whole.size()) : shard.offset};
    require(value, value.box().lies_in(shard.whole), "does not lie in " + describe_type(Kind::tensor, whole));
    shards_.push_back({std::move(value), std::move(view), shard.replicas, shard.replica});
  }

  /// Adds the shards that this rank stores. They come last, so that they move no other value's position.
  void add_shards() {
    // Each read from a GPU is a round trip, so only one in so many of its shards is compared with its replicas.
    constexpr std::uint64_t device_spacing = 61;
    std::map<const void*, std::uint64_t> numbers;  // Tied shards get the same, and so stay on one rank.
    for (auto& [value, view, replicas, replica] : shards_) {
      if (replicas > 1 && value.bytes > 0) {
        check_view(catalog_, value, view);
        const std::uint64_t number = numbers.try_emplace(view.data, number_for(value.name)).first->second;
        if (!view.cuda || number % device_spacing == 0) {
          capture_.rank_catalog_.shard_digests[catalog_.label(value)] =
              digest_of(value, Strided(view.data, value.info, view.strides, view.cuda));
        }
        if (std::cmp_not_equal(number % static_cast<std::uint64_t>(replicas), replica)) continue;
      }
      capture_.place_view(append(std::move(value)), std::move(view));
    }
  }

 private:
  struct GivenShard {
    Value value;
    TensorView view;
    int replicas = 1;
    int replica = 0;
  };

  void add(std::string_view name, Kind kind, TensorView view, Scope scope, Values values) override {
    const std::size_t position = append(describe(name, kind, {view.dtype, view.shape}, scope, values));
    capture_.place_view(position, std::move(view));
  }

  void require(const Value& value, bool condition, std::string_view problem) const {
    if (!condition) throw std::invalid_argument(catalog_.label(value) + " " + std::string(problem));
  }

  [[nodiscard]] Value describe(std::string_view name, Kind kind, TensorInfo info, Scope scope, Values values) const {
    Value value{.name = std::string(name),
                .info = std::move(info),
                .tracked = static_cast<std::uint32_t>(catalog_.tracked.size() - 1),
                .rank = scope == Scope::replicated ? 0 : capture_.rank_catalog_.rank,
                .kind = kind,
                .scope = scope,
                .values = values};
    const auto bytes = byte_count(value.info);
    require(value, !name.empty(), "needs a name");
    require(value, bytes.has_value(), "has an impossible shape");
    value.bytes = *bytes;
    value.grid = choose_grid(value.info, value.bytes);
    return value;
  }

  /// Adds a value to the catalog and returns its position. place_view() records its memory later.
  std::size_t append(Value value) {
    value.position = static_cast<std::uint32_t>(catalog_.values.size());
    capture_.memory_.emplace_back(nullptr, value.info, std::span<const std::int64_t>());
    catalog_.values.push_back(std::move(value));
    return catalog_.values.size() - 1;
  }

  Capture& capture_;
  Catalog& catalog_;
  std::vector<GivenShard> shards_;
};

Capture::Capture(Place place, const std::vector<Tracked>& tracked) : local_ranks_(place.local_ranks) {
  if (place.rank < 0 || place.rank >= place.ranks) throw std::invalid_argument("a rank must be below the rank count");
  rank_catalog_.rank = place.rank;
  auto& names = rank_catalog_.catalog.tracked;
  Recorder recorder(*this);
  for (const auto& [name, state] : tracked) {
    if (name.empty()) throw std::invalid_argument("tracked state needs a name");
    if (std::count(names.begin(), names.end(), name) > 0)
      throw std::invalid_argument(quote(name) + " is tracked twice");
    names.push_back(name);
    state.save(recorder);
  }
  recorder.add_shards();
  check_names_differ(rank_catalog_.catalog);
  find_tied();
  if (place.ranks > 1) {
    partition(place.ranks);
    take_digests();
  }
  for (const Value& value : rank_catalog_.catalog.values) {
    if (has(value)) fetch(value.position);
  }
  unfetched_.clear();
}

void Capture::place_view(std::size_t value, TensorView view) {
  const Value& described = rank_catalog_.catalog.values[value];
  check_view(rank_catalog_.catalog, described, view);
  memory_[value] = Strided(view.data, described.info, view.strides, view.cuda);
  if (view.cuda && !cuda_device_) cuda_device_ = view.cuda->device;
  if (view.owner) owners_.push_back(std::move(view.owner));
}

void Capture::fetch(std::size_t value) {
  if (const auto waiting = unfetched_.extract(value)) place_view(value, waiting.mapped()());
}

/// Finds the tensors that are the same memory as an earlier one, such as tied embeddings, so that each is stored once.
void Capture::find_tied() {
  auto& values = rank_catalog_.catalog.values;
  Index index(values.size());
  for (Value& value : values) {
    if (value.kind != Kind::tensor || value.bytes == 0 || unfetched_.contains(value.position)) continue;
    const Strided& memory = memory_[value.position];
    const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
    value.tied = index.find_or_add(address + value.bytes, value.position, [&](std::size_t i) {
      const Value& original = values[i];
      return memory_[i] == memory && original.info == value.info && original.scope == value.scope &&
             original.values == value.values && original.placement == value.placement;
    });
  }
}

/// Assigns the replicated tensors to ranks: the largest first, each to the rank that has the fewest bytes so far.
void Capture::partition(int ranks) {
  auto& values = rank_catalog_.catalog.values;
  std::vector<Value*> replicated;
  for (Value& value : values) {
    if (value.replicated() && value.kind == Kind::tensor && !value.tied) replicated.push_back(&value);
  }
  std::stable_sort(replicated.begin(), replicated.end(),
                   [](const Value* a, const Value* b) { return a->bytes > b->bytes; });
  using Load = std::pair<std::uint64_t, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int rank = 0; rank < ranks; ++rank) loads.emplace(0, rank);
  for (Value* value : replicated) {
    const auto [load, rank] = loads.top();
    loads.pop();
    loads.emplace(load + value->bytes, rank);
    value->rank = rank;
  }
  for (Value& value : values) {
    if (value.tied) value.rank = values[*value.tied].rank;
  }
}

/// Records a digest of each replicated value, from which CatalogMerger can tell that the ranks have drifted apart.
void Capture::take_digests() {
  // Each read from a GPU is a round trip, so only a few of its tensors, spread over the state, are sampled.
  constexpr std::size_t device_samples = 4;
  // A tensor that is given on demand has to be fetched whole to be sampled, so a large one is not sampled.
  constexpr std::uint64_t max_fetched_bytes = 1 << 20;
  const auto& values = rank_catalog_.catalog.values;
  const auto too_large = [&](const Value& value) {
    return unfetched_.contains(value.position) && value.bytes > max_fetched_bytes;
  };
  const auto on_device = [&](const Value& value) {
    return value.replicated() && !too_large(value) &&
           (memory_[value.position].cuda() || unfetched_.contains(value.position));
  };
  const auto spacing =
      static_cast<std::size_t>(std::count_if(values.begin(), values.end(), on_device)) / device_samples + 1;
  std::size_t seen = 0;
  for (const Value& value : values) {
    if (!value.replicated()) continue;
    const bool sampled = !too_large(value) && (!on_device(value) || seen++ % spacing == 0);
    if (sampled) fetch(value.position);
    rank_catalog_.digests.push_back(sampled ? digest_of(value, memory_[value.position]) : no_digest);
  }
}

std::uint64_t Capture::slot_bytes() const { return slot_layout::size_for(rank_catalog_); }

bool Capture::resizable() const {
  const auto& values = rank_catalog_.catalog.values;
  return std::none_of(values.begin(), values.end(), [](const Value& value) { return value.scope == Scope::per_rank; });
}

void Capture::read(const Part& part, std::span<std::byte> into) const { memory_[part.value].gather(part.offset, into); }

}  // namespace supervise::checkpoint
