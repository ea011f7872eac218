// What a snapshot holds, without its bytes. Scalars and byte strings are stored as tensors too.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/state/box.h"
#include "supervise/state.h"

namespace supervise::checkpoint {

class WireReader;
class WireWriter;

enum class Kind { tensor, integer, real, bytes };

/// How a value's bytes are cut into chunks: first into slabs, then each slab into chunks, of which the last may be
/// short. That makes each chunk both a run of bytes and a box of the tensor, as HDF5 needs.
struct Grid {
  std::uint64_t slab_bytes = 0;
  std::uint64_t chunk_bytes = 0;

  bool operator==(const Grid&) const = default;
};

// A chunk, its planes and its frame stay in a core's own cache, and each plane of float32 is one zstd block.
inline constexpr std::uint64_t usual_chunk_bytes = 512 << 10;

/// Where a shard lies in its tensor.
struct Placement {
  Extents whole;
  Extents offset;

  bool operator==(const Placement&) const = default;
};

struct Value {
  std::string name;
  TensorInfo info;
  std::uint64_t bytes = 0;
  Grid grid;
  std::uint32_t tracked = 0;               ///< An index into Catalog::tracked.
  std::uint32_t position = 0;              ///< How many values its rank saved before it.
  std::optional<std::uint32_t> tied = {};  ///< An earlier value that is the same tensor, and stores the bytes.
  int rank = 0;                            ///< The rank whose payload holds its bytes.
  Kind kind = Kind::tensor;
  Scope scope = Scope::replicated;
  Values values = Values::any;
  /// Only a shard has one. Its `info` is then the shard's own, and its scope is `resizable`.
  std::optional<Placement> placement = {};

  [[nodiscard]] bool replicated() const { return scope == Scope::replicated; }
  /// Its part of its tensor, which is all of it unless it is a shard.
  [[nodiscard]] Box box() const { return placement ? Box{placement->offset, info.shape} : Box::all_of(info.shape); }
  /// How many chunks store it: none if it is empty or tied.
  [[nodiscard]] std::uint64_t chunks() const;

  bool operator==(const Value&) const = default;
};

/// One chunk of one value.
struct Part {
  std::size_t value = 0;
  std::uint64_t chunk = 0;
  std::uint64_t offset = 0;
  std::size_t size = 0;
};

struct Catalog {
  std::vector<std::string> tracked;
  std::vector<Value> values;

  [[nodiscard]] Part part(std::size_t value, std::uint64_t chunk) const;
  [[nodiscard]] bool has_shards() const;
  /// Names a value in a message.
  [[nodiscard]] std::string label(const Value& value) const;

  bool operator==(const Catalog&) const = default;
};

/// Returns nothing if a dimension is negative, or the size absurd.
std::optional<std::uint64_t> byte_count(const TensorInfo& info);
/// The shape as HDF5 holds it: flat, if there are more dimensions than HDF5 allows.
std::vector<std::int64_t> stored_shape(const TensorInfo& info);
/// Whether the shape is possible, and each chunk of it is a box.
bool can_be_sharded(const TensorInfo& whole);
Grid choose_grid(const TensorInfo& info, std::uint64_t bytes, std::uint64_t chunk_bytes = usual_chunk_bytes);

/// Returns text such as "float32 [3, 4]" or "an integer".
std::string describe_type(Kind kind, const TensorInfo& info);

void write_catalog(WireWriter& out, const Catalog& catalog);
Catalog read_catalog(WireReader& in, int ranks);
// The parts of those two. The head is the tracked names and the number of values.
void write_catalog_head(WireWriter& out, const Catalog& catalog);
void write_value(WireWriter& out, const Value& value);
std::vector<std::string> read_tracked(WireReader& in);
/// Appends `count` values, of which the first had the index `first` in the catalog that was written.
void read_values(WireReader& in, std::size_t first, std::size_t count, int ranks, Catalog& catalog);
/// Returns an upper bound on the bytes that write_catalog() writes.
std::uint64_t catalog_bound(const Catalog& catalog);

}  // namespace supervise::checkpoint
