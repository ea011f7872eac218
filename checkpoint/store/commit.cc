// The order of a commit: marker, data, fsync, manifest, fsync, rename, fsync the folder.
#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "checkpoint/io/undo.h"
#include "checkpoint/store/data_writer.h"
#include "checkpoint/store/store.h"

namespace supervise::checkpoint {
namespace {

void discard_uncommitted(Folder& folder, SnapshotId id) {
  const Listing listing = folder.list();
  if (const auto found = listing.find(id); found != listing.end() && !found->second.committed()) {
    folder.discard({found->second});
  }
}

void check_new(const Listing& listing, const SnapshotInfo& info) {
  if (info.id.attempt < 0 || info.id.sequence < 0 || info.step < 0 || info.ranks < 1) {
    throw std::invalid_argument("a snapshot needs a rank, and an id and a step that are not negative");
  }
  const auto found = listing.find(info.id);
  if (found != listing.end() && (found->second.manifest || found->second.retired)) {
    throw std::logic_error(names::shown(names::manifest(info.id)) + " has been committed before");
  }
}

/// The newest checkpoint up to this snapshot, if it is sound and `same_chunks` finds that it holds the same.
template <typename SameChunks>
std::optional<SnapshotId> find_twin(const Folder& folder, const SnapshotInfo& info, const Catalog& catalog,
                                    FileCheck& check, SameChunks same_chunks) {
  const Listing listing = folder.list();
  const auto newest = std::find_if(std::reverse_iterator(listing.upper_bound(info.id)), listing.rend(),
                                   [](const auto& item) { return item.second.committed(); });
  if (newest == listing.rend()) return std::nullopt;
  Manifest manifest;
  try {
    const SnapshotInfo found = read_summary(folder, newest->first).info;
    if (found.step != info.step || found.ranks != info.ranks) return std::nullopt;
    manifest = read_manifest(folder, newest->first);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
  const bool twin =
      manifest.catalog == catalog && same_chunks(manifest.chunks) && check.health(manifest.summary) == Health::sound;
  return twin ? std::optional(newest->first) : std::nullopt;
}

/// Makes way for a snapshot that is committed a second time because its checkpoint has been damaged since.
void drop_if_damaged(Folder& folder, SnapshotId id, FileCheck& check) {
  const Listing listing = folder.list();
  if (listing.empty() || listing.rbegin()->first != id || !listing.rbegin()->second.manifest) return;
  try {
    if (check.health(read_summary(folder, id)) != Health::damaged) return;
  } catch (const Damaged&) {  // NOLINT(bugprone-empty-catch): then it is the manifest that is damaged.
  }
  folder.rename(names::manifest(id), names::pending(id));
}

void publish(Folder& folder, SnapshotId id, const std::string& manifest) {
  folder.write(names::pending(id), manifest);
  folder.sync();  // The data files' names must be durable before the manifest's is.
  folder.rename(names::pending(id), names::manifest(id));
}

Manifest join_shares(const Folder& folder, const SnapshotInfo& info) {
  Manifest joint{.summary = {.info = info, .full = true}};
  CatalogMerger merger;
  std::map<DataFile, std::uint32_t> file_places;
  for (int rank = 0; rank < info.ranks; ++rank) {
    auto [summary, share, chunks] = decode_rank_manifest(folder.read(names::rank_manifest(info.id, rank)), info, rank);
    joint.summary.raw_bytes += summary.raw_bytes;
    joint.summary.full &= summary.full;
    joint.summary.turn = std::max(joint.summary.turn, summary.turn);
    std::vector<std::uint32_t> files;
    for (const DataFile& file : summary.files) {
      const auto [place, added] = file_places.emplace(file, file_places.size());
      files.push_back(place->second);
      if (!added) continue;
      open_data(folder, file);  // Retention may have run since the rank chose its base.
      joint.summary.files.push_back(file);
    }
    const auto places = merger.add(std::move(share));
    joint.chunks.resize(merger.catalog().values.size());
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      for (Chunk& chunk : chunks[i]) for_each_piece(chunk, [&](Piece& piece) { piece.file = files[piece.file]; });
      if (!chunks[i].empty()) joint.chunks[places[i]] = std::move(chunks[i]);
    }
  }
  joint.catalog = std::move(merger.catalog());
  return joint;
}

bool same_hashes(const ChunkTable& a, const ChunkTable& b) {
  const auto same_chunk = [](const Chunk& x, const Chunk& y) { return x.hash() == y.hash(); };
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [&](const auto& x, const auto& y) {
    return std::equal(x.begin(), x.end(), y.begin(), y.end(), same_chunk);
  });
}

}  // namespace

Checkpoint Store::commit(Snapshot& snapshot, const Progress& progress) {
  const SnapshotInfo& info = snapshot.info();
  Meter meter(progress, snapshot.raw_bytes());
  FileCheck check(folder_, meter);
  const auto twin = find_twin(folder_, info, snapshot.catalog(), check, [&](const ChunkTable& chunks) {
    std::atomic<bool> same = true;
    Meter keepalive = meter.keepalive();
    for_each_part(snapshot, keepalive, [&](const Part& part, Bytes bytes) {
      if (same && hash_of(bytes) != chunks[part.value][part.chunk].hash()) same = false;
    });
    return same.load();
  });
  if (!twin) {
    drop_if_damaged(folder_, info.id, check);
    check_new(folder_.list(), info);
    const auto write = [&] {
      discard_uncommitted(folder_, info.id);
      folder_.mark(names::pending(info.id));
      const Written written = write_data(folder_, snapshot, info, {}, Base(folder_, snapshot, info.id, check), meter);
      snapshot.check_not_overwritten();
      publish(folder_, info.id, encode_manifest(written.summary, snapshot.catalog(), written.chunks));
    };
    or_undo(write, [&] { discard_uncommitted(folder_, info.id); });
  }
  folder_.sync();  // For a twin too: its writer may have been killed just before this call.
  meter.finish();
  return describe(twin.value_or(info.id));
}

void Store::write_share(const RankPayload& share, const SnapshotInfo& info, const Progress& progress) {
  Listing listing = folder_.list();
  check_new(listing, info);
  const int rank = share.rank_catalog().rank;
  const std::string marker = names::rank_manifest(info.id, rank);
  const Entry own{.markers = {marker}, .data = {names::data(info.id, rank, true), names::data(info.id, rank, false)}};
  Meter meter(progress, share.raw_bytes());
  FileCheck check(folder_, meter);
  const auto write = [&] {
    const auto& markers = listing[info.id].markers;
    if (std::count(markers.begin(), markers.end(), marker) > 0) folder_.discard({own});  // An earlier try.
    folder_.mark(marker);
    const Written written = write_data(folder_, share, info, rank, Base(folder_, share, info.id, check), meter);
    share.check_not_overwritten();
    folder_.write(marker, encode_rank_manifest(written.summary, share.rank_catalog(), written.chunks));
    folder_.sync();
  };
  or_undo(write, [&] { folder_.discard({own}); });
  meter.finish();
}

Checkpoint Store::commit_shares(const SnapshotInfo& info) {
  Listing listing = folder_.list();
  std::optional<SnapshotId> twin;
  if (!listing[info.id].manifest) {
    check_new(listing, info);
    const Manifest joint = join_shares(folder_, info);
    Meter meter;
    FileCheck check(folder_, meter);
    twin = find_twin(folder_, info, joint.catalog, check,
                     [&](const ChunkTable& chunks) { return same_hashes(chunks, joint.chunks); });
    if (!twin) {
      folder_.mark(names::pending(info.id));
      publish(folder_, info.id, encode_manifest(joint.summary, joint.catalog, joint.chunks));
    }
  }
  folder_.sync();
  folder_.discard({twin ? listing[info.id] : Entry{.markers = listing[info.id].markers}});
  return describe(twin.value_or(info.id));
}

}  // namespace supervise::checkpoint
