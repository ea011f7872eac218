#include "checkpoint/store/base.h"

#include <algorithm>
#include <map>

#include "checkpoint/state/index.h"
#include "checkpoint/store/manifest_index.h"

namespace supervise::checkpoint {
namespace {

// Turns are short because differences grow as their base ages, and one damaged file can ruin a whole turn.
constexpr int turn_length = 4;
// A checkpoint needs the files of at most this many, itself included.
constexpr std::size_t max_generations = 8;

std::optional<Summary> try_summary(const Folder& folder, SnapshotId id) {
  try {
    return std::move(PartialManifest(folder, id).get().summary);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

/// Returns whether each of the base's files may still be referred to. To stay within max_generations, it gives up the
/// files of the checkpoints that contribute the fewest bytes.
std::vector<bool> files_within_bound(const Manifest& base) {
  std::vector<SnapshotId> owners;
  owners.reserve(base.summary.files.size());
  for (const DataFile& file : base.summary.files) owners.push_back(names::owner_of_data(file.name).value());
  std::map<SnapshotId, std::uint64_t> used;
  for (const auto& chunks : base.chunks) {
    for (const Chunk& chunk : chunks) {
      for_each_piece(chunk, [&](const Piece& piece) { used[owners[piece.file]] += piece.size; });
    }
  }
  while (used.size() >= max_generations) {
    used.erase(std::min_element(used.begin(), used.end(), [](auto& a, auto& b) { return a.second < b.second; }));
  }
  std::vector<bool> stays(owners.size());
  for (std::size_t i = 0; i < stays.size(); ++i) stays[i] = used.contains(owners[i]);
  return stays;
}

/// Moves the base's chunks to the places of the same values in `contents`.
ChunkTable match(Manifest& base, const Contents& contents) {
  const Catalog& old = base.catalog;
  const Catalog& now = contents.catalog();
  const auto owner = [](const Value& value) { return value.replicated() ? -1 : value.rank; };
  const auto key = [&](const Value& value) {
    return std::hash<std::string>()(value.name) + static_cast<std::size_t>(owner(value));
  };
  Index index(old.values.size());
  for (std::size_t i = 0; i < old.values.size(); ++i)
    index.find_or_add(key(old.values[i]), i, [](auto) { return false; });
  ChunkTable table(now.values.size());
  for (std::size_t i = 0; i < table.size(); ++i) {
    const Value& value = now.values[i];
    if (!contents.has(value) || value.chunks() == 0) continue;
    const auto found = index.find(key(value), [&](std::size_t candidate) {
      const Value& was = old.values[candidate];
      return was.name == value.name && old.tracked[was.tracked] == now.tracked[value.tracked] &&
             owner(was) == owner(value) && was.info == value.info && was.grid == value.grid &&
             was.placement == value.placement;
    });
    if (found) table[i] = std::move(base.chunks[*found]);
  }
  return table;
}

}  // namespace

Chains choose_chain(const Folder& folder, const Listing& listing, SnapshotId id) {
  std::optional<Summary> newest;
  for (auto item = std::reverse_iterator(listing.lower_bound(id)); item != listing.rend(); ++item) {
    auto summary = item->second.manifest ? try_summary(folder, item->first) : std::nullopt;
    if (!summary) continue;
    if (!newest) {
      newest = std::move(summary);
    } else if (!summary->shares_file_with(*newest)) {
      if (newest->turn + 1 < turn_length) return {newest->info.id, newest->turn + 1, std::move(summary)};
      return {item->first, 0, std::move(newest)};
    }
  }
  return {.other = std::move(newest)};
}

Base::Base(const Folder& folder, const Contents& contents, const Chains& chains, std::optional<int> rank,
           FileCheck& check) {
  if (!chains.base) return;
  turn_ = chains.turn;
  try {
    PartialManifest manifest =
        rank ? PartialManifest(folder, *chains.base) : PartialManifest(read_manifest(folder, *chains.base));
    manifest.list_rank(0);
    manifest.list_rank(rank.value_or(0));
    adopt(folder, std::move(manifest.get()), contents, check);
  } catch (const std::runtime_error&) {
    *this = {};  // A full checkpoint needs nothing of it.
  }
}

void Base::adopt(const Folder& folder, Manifest manifest, const Contents& contents, FileCheck& check) {
  usable_ = files_within_bound(manifest);
  chunks_ = match(manifest, contents);
  reader_ = std::make_unique<ChunkReader>(folder, std::move(manifest.summary.files));
  std::vector<bool> wanted(usable_.size());
  for (const auto& chunks : chunks_) {
    for (const Chunk& chunk : chunks) for_each_piece(chunk, [&](const Piece& piece) { wanted[piece.file] = true; });
  }
  if (turn_ == 0 && mostly_changed(contents)) return void(*this = {});
  bool found_damage = false;
  for (std::size_t file = 0; file < usable_.size(); ++file) {
    usable_[file] = usable_[file] && wanted[file];
    if (!usable_[file]) continue;
    if (check.health(reader_->files()[file]) == Health::sound) {
      reader_->pin(file);
    } else {
      usable_[file] = false;
      found_damage = true;
    }
  }
  if (found_damage) turn_ = 0;
  if (std::count(usable_.begin(), usable_.end(), true) == 0 || (found_damage && mostly_changed(contents))) *this = {};
}

const Chunk* Base::find(const Part& part) const {
  if (empty() || chunks_[part.value].empty()) return nullptr;
  const Chunk& chunk = chunks_[part.value][part.chunk];
  return usable_[chunk.whole.file] && (!chunk.delta || usable_[chunk.delta->file]) ? &chunk : nullptr;
}

/// Estimates from a sample whether under 1/16 of the state is unchanged. A full checkpoint then costs little more, and
/// lets retention delete the old files.
bool Base::mostly_changed(const Contents& contents) const {
  constexpr std::uint64_t samples = 128;
  const std::uint64_t total = contents.raw_bytes();
  const std::uint64_t step = total / samples + 1;
  std::uint64_t passed = step / 2;
  std::uint64_t unchanged = 0;
  Buffer buffer;
  for (const Batch& batch : batches_of(contents)) {
    for (const Part& part : batch) {
      const std::uint64_t hits = (passed + part.size) / step - passed / step;
      passed += part.size;
      const Chunk* old = hits > 0 ? find(part) : nullptr;
      if (old == nullptr) continue;
      const std::span bytes = buffer.take(part.size);
      contents.read(part, bytes);
      if (hash_of(bytes) == old->hash()) unchanged += hits;
      if (unchanged >= samples / 16) return false;
    }
  }
  return true;
}

}  // namespace supervise::checkpoint
