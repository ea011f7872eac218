// The two steps of a commit. docs/format.md gives the order of the writes and syncs.
//
// Step 1 creates a marker, writes a data file, and then fills the marker with a description of that data. For a whole
// snapshot, the marker is ID.pending and the description is the complete manifest. For one rank's payload, they are
// ID.rankR.share and a RankManifest. Step 2 merges any rank manifests into ID.pending, and renames that to ID.manifest.
//
// A snapshot that has the same step and values as the newest checkpoint is a duplicate, and gets no checkpoint of its
// own. write_snapshot() detects that before it writes anything. A single rank cannot, so step 2 compares the merged
// manifest and then deletes the ranks' files. Either way no marker is left, which is how step 2 recognises a duplicate
// that has been dealt with.
#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "checkpoint/io/undo.h"
#include "checkpoint/store/data_writer.h"
#include "checkpoint/store/store.h"

namespace supervise::checkpoint {
namespace {

/// Returns the files that the folder holds for a snapshot. Throws if it must not be committed under this id.
Entry files_of(const Listing& listing, const SnapshotInfo& info) {
  if (info.id.attempt < 0 || info.id.sequence < 0 || info.step < 0 || info.ranks < 1) {
    throw std::invalid_argument("a snapshot needs a rank, and an id and a step that are not negative");
  }
  Entry entry = listing.contains(info.id) ? listing.at(info.id) : Entry();
  if (entry.retired) throw std::logic_error(names::shown(names::manifest(info.id)) + " has been written before");
  return entry;
}

/// Returns the newest checkpoint before this snapshot, if it has the same step and the same number of ranks.
std::optional<SnapshotId> predecessor_at_same_step(const Folder& folder, const SnapshotInfo& info) {
  const Listing listing = folder.list();
  const auto newest = std::find_if(std::reverse_iterator(listing.lower_bound(info.id)), listing.rend(),
                                   [](const auto& item) { return item.second.committed(); });
  if (newest == listing.rend()) return std::nullopt;
  const SnapshotInfo found = read_summary(folder, newest->first).info;
  return found.step == info.step && found.ranks == info.ranks ? std::optional(found.id) : std::nullopt;
}

/// Returns the checkpoint of which this snapshot is a duplicate, if there is one and all its files are sound.
/// `same_values` compares the snapshot with that checkpoint's chunk hashes.
template <typename SameValues>
std::optional<SnapshotId> find_original(const Folder& folder, const SnapshotInfo& info, const Catalog& catalog,
                                        FileCheck& check, SameValues same_values) {
  Manifest manifest;
  try {
    const auto id = predecessor_at_same_step(folder, info);
    if (!id) return std::nullopt;
    manifest = read_manifest(folder, *id);
  } catch (const std::runtime_error&) {
    return std::nullopt;  // A checkpoint that cannot be read is no substitute for a new one.
  }
  const bool same = manifest.catalog == catalog && same_values(manifest.chunks);
  if (!same || check.health(manifest.summary) != Health::sound) return std::nullopt;
  return manifest.summary.info.id;
}

bool matches_hashes(const Snapshot& snapshot, const ChunkTable& chunks, Meter keepalive) {
  std::atomic<bool> same = true;
  for_each_part(snapshot, keepalive, [&](const Part& part, Bytes bytes) {
    if (same && hash_of(bytes) != chunks[part.value][part.chunk].hash()) same = false;
  });
  snapshot.check_not_overwritten();
  return same;
}

/// Reads one rank's part of a checkpoint's files: those that it wrote itself, if the ranks are still the same.
bool part_is_sound(const Summary& checkpoint, int rank, int ranks, FileCheck& check) {
  return std::ranges::all_of(checkpoint.files, [&](const DataFile& file) {
    return names::writer_of_data(file.name) % ranks != rank || check.health(file) == Health::sound;
  });
}

/// Reads the manifests of all ranks and merges them. `checked` becomes the checkpoint that all found sound, if any.
/// Throws Missing or RanksDisagree.
Manifest merge_rank_manifests(const Folder& folder, const SnapshotInfo& info, std::optional<SnapshotId>& checked) {
  Manifest merged{.summary = {.info = info, .full = true}};
  CatalogMerger merger;
  std::map<DataFile, std::uint32_t> file_indices;
  for (int rank = 0; rank < info.ranks; ++rank) {
    auto [summary, of_rank, chunks, checked_by_rank] =
        decode_rank_manifest(folder.read(names::rank_manifest(info.id, rank)), info, rank);
    checked = rank == 0 || checked == checked_by_rank ? checked_by_rank : std::nullopt;
    merged.summary.raw_bytes += summary.raw_bytes;
    merged.summary.full &= summary.full;
    merged.summary.turn = std::max(merged.summary.turn, summary.turn);
    // The rank numbered its files and values on its own, so both are renumbered for the merged manifest.
    std::vector<std::uint32_t> files;
    for (const DataFile& file : summary.files) {
      const auto [index, added] = file_indices.emplace(file, file_indices.size());
      files.push_back(index->second);
      if (added) merged.summary.files.push_back(file);
    }
    const auto values = merger.add(std::move(of_rank));
    merged.chunks.resize(merger.catalog().values.size());
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      for (Chunk& chunk : chunks[i]) for_each_piece(chunk, [&](Piece& piece) { piece.file = files[piece.file]; });
      if (!chunks[i].empty()) merged.chunks[values[i]] = std::move(chunks[i]);
    }
  }
  merged.catalog = std::move(merger.catalog());
  return merged;
}

bool same_hashes(const ChunkTable& a, const ChunkTable& b) {
  const auto same_chunk = [](const Chunk& x, const Chunk& y) { return x.hash() == y.hash(); };
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [&](const auto& x, const auto& y) {
    return std::equal(x.begin(), x.end(), y.begin(), y.end(), same_chunk);
  });
}

/// Does step 2 for a snapshot that has no manifest yet, and returns the id of the checkpoint that holds it.
/// It leaves the folder to be synced, and updates `entry` to list the files that are left. It adds the checkpoints
/// whose files step 1 has read to `just_read`.
SnapshotId publish(Folder& folder, const SnapshotInfo& info, Entry& entry, std::set<SnapshotId>& just_read,
                   Meter& meter) {
  const std::string pending = names::pending(info.id);
  const bool per_rank = entry.has_marker(names::rank_manifest(info.id, 0));
  const bool whole = !per_rank && entry.has_marker(pending);
  if (!per_rank && !whole) {
    // Step 1 succeeded for rank 0, yet its marker is not there: the snapshot was found to be a duplicate.
    if (const auto original = predecessor_at_same_step(folder, info)) return *original;
  }
  std::optional<SnapshotId> checked;
  const Manifest manifest =
      whole ? decode_manifest(folder.read(pending), info.id) : merge_rank_manifests(folder, info, checked);
  FileCheck check(folder, meter);
  const auto same_values = [&](const ChunkTable& chunks) { return same_hashes(chunks, manifest.chunks); };
  if (const auto original = find_original(folder, info, manifest.catalog, check, same_values)) return *original;

  // Retention may have deleted a base's file since step 1, and another node's file may not be visible here yet.
  for (const DataFile& file : manifest.summary.files) open_data(folder, file);
  if (!whole) folder.fill_marker(pending, encode_manifest(manifest.summary, manifest.catalog, manifest.chunks));
  folder.rename(pending, names::manifest(info.id));
  std::erase(entry.markers, pending);
  just_read = {info.id, checked.value_or(info.id)};
  return info.id;
}

}  // namespace

void Store::write_snapshot(const Snapshot& snapshot, const Progress& progress) {
  const SnapshotInfo& info = snapshot.info();
  if (files_of(folder_.list(), info).manifest) return;
  // An earlier try, or an earlier snapshot whose step 2 failed, may have left files that take up the room we need.
  discard_unfinished(info.id);
  Meter meter(progress, snapshot.raw_bytes());
  FileCheck check(folder_, meter);
  const auto same_values = [&](const ChunkTable& chunks) {
    return matches_hashes(snapshot, chunks, meter.keepalive());
  };
  const auto write = [&] {
    const std::string marker = names::pending(info.id);
    folder_.create_marker(marker);
    const Base base(folder_, snapshot, choose_chain(folder_, folder_.list(), info.id), std::nullopt, check);
    const Written written = write_data(folder_, snapshot, info, {}, base, meter);
    folder_.fill_marker(marker, encode_manifest(written.summary, snapshot.catalog(), written.chunks));
  };
  if (!find_original(folder_, info, snapshot.catalog(), check, same_values)) {
    or_undo(write, [&] { discard_unfinished(info.id); });
  }
  meter.finish();
}

void Store::write_rank_payload(const RankPayload& payload, const SnapshotInfo& info, const Progress& progress) {
  const Listing listing = folder_.list();
  const Entry found = files_of(listing, info);
  if (found.manifest) return;
  const int rank = payload.rank_catalog().rank;
  const std::string marker = names::rank_manifest(info.id, rank);
  const Entry own{.markers = {marker}, .data = {names::data(info.id, rank, true), names::data(info.id, rank, false)}};
  Meter meter(progress, payload.raw_bytes());
  FileCheck check(folder_, meter);
  const auto write = [&] {
    if (found.has_marker(marker)) folder_.discard({own});  // An earlier try left these.
    folder_.create_marker(marker);
    const Chains chains = choose_chain(folder_, listing, info.id);
    const Written written =
        write_data(folder_, payload, info, rank, Base(folder_, payload, chains, rank, check), meter);
    // Retention will rely on the other chain too. Each rank reads its part, so that node 0 need not read it all.
    const bool is_sound = info.ranks > 1 && chains.other && part_is_sound(*chains.other, rank, info.ranks, check);
    const auto checked = is_sound ? std::optional(chains.other->info.id) : std::nullopt;
    folder_.fill_marker(marker, encode_rank_manifest(written.summary, payload.rank_catalog(), written.chunks, checked));
  };
  or_undo(write, [&] { folder_.discard({own}); });
  meter.finish();
}

Checkpoint Store::commit(const SnapshotInfo& info, const Progress& progress) {
  Entry entry = files_of(folder_.list(), info);
  Meter meter(progress, 0);
  std::set<SnapshotId> just_read;
  const SnapshotId id = entry.manifest ? info.id : publish(folder_, info, entry, just_read, meter);
  // This is needed for an existing manifest too, since its writer may have been killed right after the rename.
  folder_.sync();
  // The markers go in sorted order, so rank 0's is the first of the ranks'. If we are killed among them, the next try
  // therefore finds either all of the rank manifests or the sign of a duplicate.
  if (id == info.id) entry.data.clear();
  folder_.discard({entry});
  Checkpoint committed = describe(id);
  committed.just_read = std::move(just_read);
  return committed;
}

}  // namespace supervise::checkpoint
