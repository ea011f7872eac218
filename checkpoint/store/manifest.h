// What a checkpoint holds, and where each byte of it is. See docs/format.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/codec/hash.h"
#include "checkpoint/state/rank_payload.h"
#include "checkpoint/store/folder.h"

namespace supervise::checkpoint {

struct DataFile {
  std::string name;
  std::uint64_t size = 0;
  Hash hash = {};

  auto operator<=>(const DataFile&) const = default;
};

/// A range of a data file.
struct Piece {
  std::uint32_t file = 0;  ///< An index into Summary::files.
  std::uint32_t size = 0;
  std::uint64_t address = 0;
  Hash hash = {};  ///< The hash of the chunk's values once this piece has been applied.
};

/// Where one chunk of a value is stored: whole, or as an earlier whole chunk and a difference from it.
struct Chunk {
  Piece whole;
  std::optional<Piece> delta = {};
  bool encoded = true;  ///< Otherwise `whole` is the values as they are.

  [[nodiscard]] const Hash& hash() const { return delta ? delta->hash : whole.hash; }
};

/// The start of a manifest, which is all that listing and retention need.
struct Summary {
  SnapshotInfo info;
  std::uint64_t raw_bytes = 0;
  bool full = false;
  int turn = 0;  ///< How many checkpoints in a row its chain had taken before it.
  std::vector<DataFile> files;
  std::uint64_t manifest_bytes = 0;  ///< Not stored, but found on reading.

  [[nodiscard]] bool owns(const DataFile& file) const { return names::owner_of_data(file.name) == info.id; }
  [[nodiscard]] bool shares_file_with(const Summary& other) const;
};

/// The chunks of each value of a catalog.
using ChunkTable = std::vector<std::vector<Chunk>>;

struct Manifest {
  Summary summary;
  Catalog catalog;
  ChunkTable chunks;
  ShardIndex shards = {};
};

/// Describes the payload that one rank wrote. Only the values in that payload have chunks.
struct RankManifest {
  Summary summary;
  RankCatalog rank_catalog;
  ChunkTable chunks;
  /// The other chain's newest checkpoint, if this rank has read its part of that one's files and found them sound.
  std::optional<SnapshotId> checked = {};
};

/// Throws RanksDisagree if the catalog's shards do not fit together.
std::string encode_manifest(const Summary& summary, const Catalog& catalog, const ChunkTable& chunks);
std::string encode_rank_manifest(const Summary& summary, const RankCatalog& of_rank, const ChunkTable& chunks,
                                 std::optional<SnapshotId> checked);

// These throw Damaged or Unsupported.
Manifest decode_manifest(std::string_view bytes, SnapshotId id);
RankManifest decode_rank_manifest(std::string_view bytes, const SnapshotInfo& info, int rank);
Manifest read_manifest(const Folder& folder, SnapshotId id);
Summary read_summary(const Folder& folder, SnapshotId id);
// For a PartialManifest. The head is all that comes before the first value, and a section is some consecutive values,
// followed by their chunks.
Manifest decode_manifest_head(std::string_view bytes, SnapshotId id, std::uint64_t manifest_bytes);
void decode_manifest_section(WireReader& in, std::size_t first, std::size_t count, Manifest& into);

/// Drops the files that no chunk refers to, apart from the checkpoint's own.
void drop_unused_files(Summary& summary, ChunkTable& chunks);

/// Calls `visit` with each piece of a chunk.
template <typename AnyChunk, typename Visit>
void for_each_piece(AnyChunk& chunk, Visit visit) {
  visit(chunk.whole);
  if (chunk.delta) visit(*chunk.delta);
}

}  // namespace supervise::checkpoint
