#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "checkpoint/store/manifest.h"

namespace supervise::checkpoint {

/// Reads chunks from a checkpoint's data files. Several threads may read at once.
///
/// A checkpoint of many ranks has thousands of files. So each is opened when a chunk in it is first read, and once
/// max_open_files are open, the one that was opened first is closed. A pinned file stays open instead.
class ChunkReader {
 public:
  static constexpr std::size_t max_open_files = 32;

  ChunkReader(Folder folder, std::vector<DataFile> files)
      : folder_(std::move(folder)), files_(std::move(files)), open_(files_.size()) {}

  [[nodiscard]] const Folder& folder() const { return folder_; }
  [[nodiscard]] const std::vector<DataFile>& files() const { return files_; }
  /// Opens a file and keeps it open, so that it can still be read after it has been deleted. Throws Damaged.
  void pin(std::size_t file);

  /// Throws Damaged unless `into` then holds exactly what was saved.
  void read(const Chunk& chunk, const Value& value, std::span<std::byte> into) const;

 private:
  [[nodiscard]] std::shared_ptr<File> open(std::size_t file) const;
  [[nodiscard]] bool read_exactly(const Piece& piece, std::span<std::byte> into) const;
  void require(bool condition, const Piece& piece) const;

  Folder folder_;
  std::vector<DataFile> files_;

  mutable std::mutex mutex_;                         ///< It guards the two members below.
  mutable std::vector<std::shared_ptr<File>> open_;  ///< For each file. A read holds its own reference.
  mutable std::deque<std::size_t> unpinned_;         ///< The open files that may be closed, oldest first.
};

}  // namespace supervise::checkpoint
