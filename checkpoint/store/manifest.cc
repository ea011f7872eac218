#include "checkpoint/store/manifest.h"

#include <algorithm>
#include <set>

#include "checkpoint/codec/wire.h"
#include "checkpoint/io/undo.h"
#include "checkpoint/store/manifest_index.h"

namespace supervise::checkpoint {
namespace {

constexpr std::string_view manifest_magic = "SUPVCKPT";
constexpr std::string_view rank_manifest_magic = "SUPVSHAR";

enum class Coding { plain, encoded, delta };

void write_summary(WireWriter& out, const Summary& summary) {
  write_info(out, summary.info);
  out.number(summary.raw_bytes);
  out.number(summary.full);
  out.number(summary.turn);
  out.number(summary.files.size());
  for (const DataFile& file : summary.files) {
    out.text(file.name);
    out.number(file.size);
    out.hash(file.hash);
  }
}

Summary read_summary(WireReader& in, SnapshotId id, std::uint64_t manifest_bytes) {
  Summary summary{read_info(in), in.number(), in.number<bool>(), in.number<std::uint16_t>(), {}, manifest_bytes};
  in.require(summary.info.id == id, "belongs to another checkpoint");
  summary.files.resize(in.count(sizeof(Hash)));
  for (DataFile& file : summary.files) {
    file = {std::string(in.text()), static_cast<std::uint64_t>(in.number<std::int64_t>()), in.hash()};
    const auto owner = names::owner_of_data(file.name);
    in.require(owner && *owner <= id, "names a file that is not a checkpoint's");
  }
  return summary;
}

void write_chunks(WireWriter& out, std::span<const std::vector<Chunk>> table) {
  for (const auto& chunks : table) {
    for (const Chunk& chunk : chunks) {
      out.number(chunk.delta ? Coding::delta : chunk.encoded ? Coding::encoded : Coding::plain);
      for_each_piece(chunk, [&](const Piece& piece) {
        out.number(piece.file);
        out.number(piece.address);
        out.number(piece.size);
        out.hash(piece.hash);
      });
    }
  }
}

Piece read_piece(WireReader& in, const Summary& summary) {
  constexpr std::uint32_t max_size = 32 << 20;
  Piece piece;
  piece.file = in.number<std::uint32_t>();
  in.require(piece.file < summary.files.size(), "refers to a file that it does not name");
  const std::uint64_t file_size = summary.files[piece.file].size;
  piece.address = in.number(file_size);
  piece.size = in.number(static_cast<std::uint32_t>(std::min<std::uint64_t>(max_size, file_size - piece.address)));
  piece.hash = in.hash();
  return piece;
}

/// Extends `table` with the chunks of the catalog's further values. With a `rank`, only that one's values have any.
void read_chunks(WireReader& in, const Summary& summary, const Catalog& catalog, std::optional<int> rank,
                 ChunkTable& table) {
  const std::size_t first = table.size();
  table.resize(catalog.values.size());
  for (std::size_t i = first; i < table.size(); ++i) {
    const Value& value = catalog.values[i];
    if (rank && value.rank != *rank) continue;
    in.require(value.chunks() <= in.remaining() / sizeof(Hash), "is cut short");
    table[i].resize(value.chunks());
    for (Chunk& chunk : table[i]) {
      const Coding coding = in.choice(Coding::delta, "the chunk coding");
      chunk.encoded = coding != Coding::plain;
      chunk.whole = read_piece(in, summary);
      if (coding == Coding::delta) chunk.delta = read_piece(in, summary);
    }
  }
}

/// How many values each rank adds to a merged catalog.
std::vector<RankSection> sections_of(const Catalog& catalog, int ranks) {
  std::vector<RankSection> sections(static_cast<std::size_t>(ranks));
  for (const Value& value : catalog.values)
    ++sections[value.replicated() ? 0 : static_cast<std::size_t>(value.rank)].values;
  return sections;
}

}  // namespace

bool Summary::shares_file_with(const Summary& other) const {
  std::set<std::string_view> own;
  for (const DataFile& file : files) own.insert(file.name);
  return std::any_of(other.files.begin(), other.files.end(), [&](const auto& file) { return own.contains(file.name); });
}

std::string encode_manifest(const Summary& summary, const Catalog& catalog, const ChunkTable& chunks) {
  WireWriter out(manifest_magic, catalog.has_shards());
  write_summary(out, summary);
  write_catalog_head(out, catalog);
  std::vector<RankSection> sections = sections_of(catalog, summary.info.ranks);
  for (std::size_t first = 0; RankSection& section : sections) {
    const std::size_t start = out.bytes().size();
    for (const Value& value : std::span(catalog.values).subspan(first, section.values)) write_value(out, value);
    section.value_bytes = out.bytes().size() - start;
    first += section.values;
  }
  for (std::size_t first = 0; RankSection& section : sections) {
    const std::size_t start = out.bytes().size();
    write_chunks(out, std::span(chunks).subspan(first, section.values));
    section.chunk_bytes = out.bytes().size() - start;
    first += section.values;
  }
  const ShardIndex shards = index_shards(catalog);
  if (summary.info.ranks > 1) append_index(out, sections, shards);
  return std::move(out).seal();
}

std::string encode_rank_manifest(const Summary& summary, const RankCatalog& of_rank, const ChunkTable& chunks,
                                 std::optional<SnapshotId> checked) {
  WireWriter out(rank_manifest_magic, of_rank.has_shards());
  write_summary(out, summary);
  write_rank_catalog(out, of_rank);
  write_chunks(out, chunks);
  if (checked) {
    out.number(checked->attempt);
    out.number(checked->sequence);
  }
  return std::move(out).seal();
}

Manifest decode_manifest(std::string_view bytes, SnapshotId id) {
  WireReader in(bytes, manifest_magic, names::shown(names::manifest(id)));
  Manifest manifest;
  manifest.summary = read_summary(in, id, bytes.size());
  manifest.catalog = read_catalog(in, manifest.summary.info.ranks);
  read_chunks(in, manifest.summary, manifest.catalog, std::nullopt, manifest.chunks);
  try {
    manifest.shards = index_shards(manifest.catalog);
  } catch (const RanksDisagree& flaw) {
    in.require(false, std::string("is inconsistent: ") + flaw.what());
  }
  return manifest;
}

Manifest decode_manifest_head(std::string_view bytes, SnapshotId id, std::uint64_t manifest_bytes) {
  WireReader in = WireReader::of_part(bytes, names::shown(names::manifest(id)));
  in.header(manifest_magic);
  return {read_summary(in, id, manifest_bytes), {read_tracked(in), {}}, {}};
}

void decode_manifest_section(WireReader& in, std::size_t first, std::size_t count, Manifest& into) {
  const std::size_t before = into.chunks.size();
  const auto read = [&] {
    read_values(in, first, count, into.summary.info.ranks, into.catalog);
    read_chunks(in, into.summary, into.catalog, std::nullopt, into.chunks);
  };
  or_undo(read, [&] {
    into.catalog.values.resize(before);
    into.chunks.resize(before);
  });
}

RankManifest decode_rank_manifest(std::string_view bytes, const SnapshotInfo& info, int rank) {
  WireReader in(bytes, rank_manifest_magic, names::shown(names::rank_manifest(info.id, rank)));
  RankManifest manifest;
  manifest.summary = read_summary(in, info.id, bytes.size());
  manifest.rank_catalog = read_rank_catalog(in, info.ranks);
  in.require(manifest.summary.info == info && manifest.rank_catalog.rank == rank, "belongs to another step or rank");
  read_chunks(in, manifest.summary, manifest.rank_catalog.catalog, rank, manifest.chunks);
  if (in.remaining() > 0) manifest.checked = {in.number<std::int64_t>(), in.number<std::int64_t>()};
  return manifest;
}

Manifest read_manifest(const Folder& folder, SnapshotId id) {
  return decode_manifest(folder.read(names::manifest(id)), id);
}

Summary read_summary(const Folder& folder, SnapshotId id) {
  const std::string bytes = folder.read(names::manifest(id));
  WireReader in(bytes, manifest_magic, names::shown(names::manifest(id)));
  return read_summary(in, id, bytes.size());
}

void drop_unused_files(Summary& summary, ChunkTable& chunks) {
  const auto for_all_pieces = [&](auto visit) {
    for (auto& list : chunks) {
      for (Chunk& chunk : list) for_each_piece(chunk, visit);
    }
  };
  std::vector<bool> used(summary.files.size());
  for_all_pieces([&](const Piece& piece) { used[piece.file] = true; });
  std::vector<DataFile> kept;
  std::vector<std::uint32_t> places(used.size());
  for (std::size_t i = 0; i < used.size(); ++i) {
    places[i] = static_cast<std::uint32_t>(kept.size());
    if (used[i] || summary.owns(summary.files[i])) kept.push_back(summary.files[i]);
  }
  for_all_pieces([&](Piece& piece) { piece.file = places[piece.file]; });
  summary.files = std::move(kept);
}

}  // namespace supervise::checkpoint
