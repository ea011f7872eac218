#include "checkpoint/store/chunk_reader.h"

#include <fmt/core.h>

#include "checkpoint/codec/chunk_codec.h"
#include "checkpoint/store/file_check.h"

namespace supervise::checkpoint {

void ChunkReader::pin(std::size_t file) {
  const std::scoped_lock lock(mutex_);
  if (!open_[file]) open_[file] = open_data(folder_, files_[file]);
  std::erase(unpinned_, file);
}

std::shared_ptr<File> ChunkReader::open(std::size_t file) const {
  const std::scoped_lock lock(mutex_);
  if (open_[file]) return open_[file];
  if (unpinned_.size() == max_open_files) {
    open_[unpinned_.front()].reset();
    unpinned_.pop_front();
  }
  open_[file] = open_data(folder_, files_[file]);
  unpinned_.push_back(file);
  return open_[file];
}

void ChunkReader::read(const Chunk& chunk, const Value& value, std::span<std::byte> into) const {
  thread_local Buffer buffer;
  const ChunkFormat format{value.info.dtype, value.grid.chunk_bytes};
  const auto decode = [&](const Piece& piece, auto decoder) {
    const std::span frame = buffer.take(piece.size);
    require(read_exactly(piece, frame) && decoder(frame, format, into), piece);
  };
  if (chunk.encoded) {
    decode(chunk.whole, decode_chunk);
  } else {
    require(read_exactly(chunk.whole, into), chunk.whole);
  }
  require(hash_of(into) == chunk.whole.hash, chunk.whole);
  if (!chunk.delta) return;
  decode(*chunk.delta, apply_delta);
  require(hash_of(into) == chunk.delta->hash, *chunk.delta);
}

bool ChunkReader::read_exactly(const Piece& piece, std::span<std::byte> into) const {
  return piece.size == into.size() && open(piece.file)->read(piece.address, into) == into.size();
}

void ChunkReader::require(bool condition, const Piece& piece) const {
  if (condition) return;
  throw Damaged(fmt::format("{} fails its checksum in the {} bytes at {}", names::shown(files_[piece.file].name),
                            piece.size, piece.address));
}

}  // namespace supervise::checkpoint
