// Which earlier checkpoint a new one builds on.
//
// Two chains that share no file take turns of a few checkpoints each. A turn's first checkpoint stores changed chunks
// whole, and takes unchanged ones from its chain's last turn; if there are hardly any, it is full. The others store
// differences from those whole chunks. So a frozen backbone is stored twice in all, and a chunk is two pieces at most.
#pragma once

#include "checkpoint/store/chunk_reader.h"
#include "checkpoint/store/file_check.h"

namespace supervise::checkpoint {

/// The stored chunks that a new checkpoint may refer to. All are in files that have just been found sound.
class Base {
 public:
  /// No base: the checkpoint will be full.
  Base() = default;
  /// Whatever is damaged or unreadable is left out. Ranks that write shares come to the same chain on their own.
  Base(const Folder& folder, const Contents& contents, SnapshotId id, FileCheck& check);

  [[nodiscard]] bool empty() const { return chunks_.empty(); }
  [[nodiscard]] int turn() const { return turn_; }
  [[nodiscard]] bool allows_deltas() const { return turn_ > 0; }
  [[nodiscard]] std::vector<DataFile> files() const { return empty() ? std::vector<DataFile>() : reader_->files(); }
  /// The base must not be empty.
  [[nodiscard]] const ChunkReader& reader() const { return *reader_; }

  /// The same chunk of the same value, as it was then.
  [[nodiscard]] const Chunk* find(const Part& part) const;

 private:
  void adopt(const Folder& folder, Manifest manifest, const Contents& contents, FileCheck& check);
  [[nodiscard]] bool mostly_changed(const Contents& contents) const;

  int turn_ = 0;
  std::unique_ptr<ChunkReader> reader_;
  std::vector<bool> usable_;  ///< For each file.
  ChunkTable chunks_;         ///< By the new catalog's values.
};

}  // namespace supervise::checkpoint
