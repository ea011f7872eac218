// Standard zstd frames of byte planes.
#pragma once

#include <cstddef>
#include <span>

#include "checkpoint/io/buffer.h"

namespace supervise::checkpoint {

/// Byte planes of equal length, end to end. In each, all after the first `used` bytes is zero.
struct Planes {
  Bytes bytes;
  std::size_t count = 1;
  std::size_t used = 0;

  [[nodiscard]] std::size_t stride() const { return bytes.size() / count; }
  [[nodiscard]] Bytes plane(std::size_t index) const { return bytes.subspan(index * stride(), used); }
};

/// The room that a frame of this many bytes may need.
std::size_t frame_bound(std::size_t size);

/// Compresses with Huffman codes and runs alone, which suits floats: their planes hardly ever repeat a sequence, so a
/// search for matches is slow, and what it finds by chance makes the frame larger. Returns the frame's size.
std::size_t compress_without_matching(const Planes& planes, std::span<std::byte> out);
/// Ordinary zstd, for everything else.
std::size_t compress_with_matching(const Planes& planes, std::span<std::byte> out);

/// Returns false unless the frame is sound and fills `into` exactly.
[[nodiscard]] bool decompress(Bytes frame, std::span<std::byte> into);

}  // namespace supervise::checkpoint
