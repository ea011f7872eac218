#include "checkpoint/state/catalog.h"

#include <algorithm>

#include "checkpoint/codec/wire.h"
#include "checkpoint/state/dtype.h"
#include "checkpoint/state/paths.h"

namespace supervise::checkpoint {
namespace {

constexpr std::uint64_t max_chunk_bytes = 16 << 20;
constexpr std::uint64_t max_value_bytes = std::uint64_t{1} << 56;
constexpr std::size_t max_hdf5_dimensions = 32;
// In a file, this stands in the place of a Scope.
constexpr int shard_code = 3;

std::uint64_t divide_up(std::uint64_t a, std::uint64_t b) { return (a + b - 1) / b; }

bool fits_kind(const Value& value) {
  switch (value.kind) {
    case Kind::integer:
      return value.info == TensorInfo{DType::int64, {}};
    case Kind::real:
      return value.info == TensorInfo{DType::float64, {}};
    case Kind::bytes:
      return value.info.dtype == DType::uint8 && value.info.shape.size() == 1;
    case Kind::tensor:
      break;
  }
  return true;
}

bool fits_grid(const Value& value) {
  const auto [slab, chunk] = value.grid;
  const std::size_t width = size_of(value.info.dtype);
  if (value.bytes == 0) return slab == 0 && chunk == 0;
  return chunk > 0 && chunk <= slab && chunk % width == 0 && slab % width == 0 && value.bytes % slab == 0;
}

bool fits_placement(const Value& value) {
  return !value.placement ||
         (value.kind == Kind::tensor && can_be_sharded({value.info.dtype, value.placement->whole}) &&
          value.box().lies_in(value.placement->whole));
}

/// `index` is the value's place in the catalog that was written, of which `so_far` may lack a part.
Value read_value(WireReader& in, std::size_t index, const Catalog& so_far, int ranks) {
  Value value;
  value.tracked = in.number<std::uint32_t>();
  value.name = in.text();
  value.kind = in.choice(Kind::bytes, "the kind of value");
  const int scope = in.choice(shard_code, "the scope");
  value.scope = scope == shard_code ? Scope::resizable : static_cast<Scope>(scope);
  value.values = in.choice(Values::any, "the range of values");
  value.rank = in.number(ranks - 1);
  value.position = in.number<std::uint32_t>();
  value.info.dtype = in.choice(last_dtype, "the element type");
  value.info.shape = in.numbers();
  value.grid = {in.number(), in.number(max_chunk_bytes)};
  if (const auto tied = in.number(index); tied > 0) {
    const std::size_t back = index + 1 - tied;
    in.require(back <= so_far.values.size(), "ties values of different ranks");
    value.tied = static_cast<std::uint32_t>(so_far.values.size() - back);
  }
  if (scope == shard_code) value.placement = {in.numbers(), in.numbers()};

  const auto bytes = byte_count(value.info);
  value.bytes = bytes.value_or(0);
  in.require(
      bytes && value.tracked < so_far.tracked.size() && fits_kind(value) && fits_grid(value) && fits_placement(value),
      "describes an impossible value");
  if (value.tied) {
    const Value& original = so_far.values[*value.tied];
    in.require(!original.tied && original.info == value.info && original.rank == value.rank &&
                   original.scope == value.scope && original.placement == value.placement,
               "ties values that differ");
  }
  return value;
}

}  // namespace

std::uint64_t Value::chunks() const {
  return bytes == 0 || tied ? 0 : bytes / grid.slab_bytes * divide_up(grid.slab_bytes, grid.chunk_bytes);
}

Part Catalog::part(std::size_t value, std::uint64_t chunk) const {
  const auto [slab_bytes, chunk_bytes] = values[value].grid;
  const std::uint64_t per_slab = divide_up(slab_bytes, chunk_bytes);
  const std::uint64_t within = chunk % per_slab * chunk_bytes;
  return {value, chunk, chunk / per_slab * slab_bytes + within, std::min(chunk_bytes, slab_bytes - within)};
}

bool Catalog::has_shards() const {
  return std::ranges::any_of(values, [](const Value& value) { return value.placement.has_value(); });
}

std::string Catalog::label(const Value& value) const {
  return quote(value.name) + (value.placement ? value.box().text() : "") + " in " + quote(tracked[value.tracked]);
}

std::optional<std::uint64_t> byte_count(const TensorInfo& info) {
  std::uint64_t bytes = size_of(info.dtype);
  bool empty = false;
  for (const std::int64_t extent : info.shape) {
    empty |= extent == 0;
    if (extent < 0 || __builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes)) return std::nullopt;
  }
  if (bytes > max_value_bytes) return std::nullopt;
  return empty ? 0 : bytes;
}

std::vector<std::int64_t> stored_shape(const TensorInfo& info) {
  if (info.shape.size() <= max_hdf5_dimensions) return info.shape;
  return {static_cast<std::int64_t>(byte_count(info).value() / size_of(info.dtype))};
}

bool can_be_sharded(const TensorInfo& whole) { return whole.shape.size() <= max_hdf5_dimensions && byte_count(whole); }

Grid choose_grid(const TensorInfo& info, std::uint64_t bytes, std::uint64_t chunk_bytes) {
  if (bytes <= chunk_bytes) return {bytes, bytes};
  const auto shape = stored_shape(info);
  std::uint64_t row_bytes = size_of(info.dtype);
  auto axis = shape.rbegin();
  while (row_bytes * static_cast<std::uint64_t>(*axis) <= chunk_bytes) {
    row_bytes *= static_cast<std::uint64_t>(*axis++);
  }
  const auto rows = static_cast<std::uint64_t>(*axis);
  const std::uint64_t chunks = divide_up(rows, chunk_bytes / row_bytes);
  return {rows * row_bytes, divide_up(rows, chunks) * row_bytes};
}

std::string describe_type(Kind kind, const TensorInfo& info) {
  if (kind != Kind::tensor) return kind == Kind::integer ? "an integer" : kind == Kind::real ? "a real" : "bytes";
  std::string extents;
  for (const std::int64_t extent : info.shape) extents += (extents.empty() ? "" : ", ") + std::to_string(extent);
  return std::string(to_string(info.dtype)) + " [" + extents + "]";
}

void write_catalog_head(WireWriter& out, const Catalog& catalog) {
  out.number(catalog.tracked.size());
  for (const auto& name : catalog.tracked) out.text(name);
  out.number(catalog.values.size());
}

void write_value(WireWriter& out, const Value& value) {
  out.number(value.tracked);
  out.text(value.name);
  out.number(value.kind);
  out.number(value.placement ? shard_code : static_cast<int>(value.scope));
  out.number(value.values);
  out.number(value.rank);
  out.number(value.position);
  out.number(value.info.dtype);
  out.numbers(value.info.shape);
  out.number(value.grid.slab_bytes);
  out.number(value.grid.chunk_bytes);
  out.number(value.tied ? *value.tied + 1 : 0);
  if (!value.placement) return;
  out.numbers(value.placement->whole);
  out.numbers(value.placement->offset);
}

void write_catalog(WireWriter& out, const Catalog& catalog) {
  write_catalog_head(out, catalog);
  for (const Value& value : catalog.values) write_value(out, value);
}

std::vector<std::string> read_tracked(WireReader& in) {
  std::vector<std::string> tracked(in.count());
  for (auto& name : tracked) name = in.text();
  return tracked;
}

void read_values(WireReader& in, std::size_t first, std::size_t count, int ranks, Catalog& catalog) {
  for (std::size_t i = 0; i < count; ++i) catalog.values.push_back(read_value(in, first + i, catalog, ranks));
}

Catalog read_catalog(WireReader& in, int ranks) {
  constexpr std::size_t min_value_bytes = 12;
  Catalog catalog{read_tracked(in), {}};
  const std::size_t count = in.count(min_value_bytes);
  catalog.values.reserve(count);
  read_values(in, 0, count, ranks, catalog);
  return catalog;
}

std::uint64_t catalog_bound(const Catalog& catalog) {
  constexpr std::uint64_t number = 10;
  constexpr std::uint64_t fixed_fields = 56;
  std::uint64_t bytes = 2 * number;
  for (const auto& name : catalog.tracked) bytes += number + name.size();
  for (const Value& value : catalog.values)
    bytes += fixed_fields + value.name.size() + number * (value.info.shape.size() * (value.placement ? 3 : 1));
  return bytes;
}

}  // namespace supervise::checkpoint
