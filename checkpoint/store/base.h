// Which earlier checkpoint a new one builds on.
//
// An incremental checkpoint refers to the files of earlier ones, which makes a chain. One damaged file could ruin a
// whole chain, so there are two chains that have no file in common, and they take turns of a few checkpoints each.
//
// The first checkpoint of a turn stores changed chunks whole, and refers to its chain's last turn for unchanged ones.
// If hardly any are unchanged, it stores everything and is full. The other checkpoints of the turn store differences
// from those whole chunks. So a frozen backbone is stored twice in all, and reading a chunk takes at most two pieces.
#pragma once

#include "checkpoint/store/chunk_reader.h"
#include "checkpoint/store/file_check.h"

namespace supervise::checkpoint {

/// Where a new checkpoint stands between the two chains.
struct Chains {
  /// None while there is only one chain, so that the new checkpoint starts the second.
  std::optional<SnapshotId> base;
  int turn = 0;
  std::optional<Summary> other;  ///< The newest checkpoint that the new one will share no file with.
};

/// Builds on the newest checkpoint until its chain's turn is over, and then on the newest of the other chain. That
/// depends only on the manifests, so ranks that write their own payloads all choose alike.
Chains choose_chain(const Folder& folder, const Listing& listing, SnapshotId id);

/// The stored chunks that a new checkpoint may refer to. All are in files that have just been found sound.
class Base {
 public:
  /// No base: the checkpoint will be full.
  Base() = default;
  /// Whatever is damaged or unreadable is left out. For the payload of one `rank`, it reads only that rank's part of
  /// the base's manifest.
  Base(const Folder& folder, const Contents& contents, const Chains& chains, std::optional<int> rank, FileCheck& check);

  [[nodiscard]] bool empty() const { return chunks_.empty(); }
  [[nodiscard]] int turn() const { return turn_; }
  [[nodiscard]] bool allows_deltas() const { return turn_ > 0; }
  [[nodiscard]] std::vector<DataFile> files() const { return empty() ? std::vector<DataFile>() : reader_->files(); }
  /// The base must not be empty.
  [[nodiscard]] const ChunkReader& reader() const { return *reader_; }

  /// Returns the base's chunk for the same part of the same value, or null if it has none that can be used.
  [[nodiscard]] const Chunk* find(const Part& part) const;

 private:
  void adopt(const Folder& folder, Manifest manifest, const Contents& contents, FileCheck& check);
  [[nodiscard]] bool mostly_changed(const Contents& contents) const;

  int turn_ = 0;
  std::unique_ptr<ChunkReader> reader_;
  std::vector<bool> usable_;  ///< Whether each of the base's files may be referred to.
  ChunkTable chunks_;         ///< The base's chunks, indexed by the values of the new catalog.
};

}  // namespace supervise::checkpoint
