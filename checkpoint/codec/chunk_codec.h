// This folder compresses and checksums bytes.
//
// A chunk of a tensor is padded with zeros, and shuffled into byte planes: the first bytes of all elements, then the
// second bytes, and so on (kernels.h). That separates the exponents of floats, which compress well, from their
// mantissas, which do not. The planes then become one zstd frame (frame.h). HDF5's shuffle and zstd filters use the
// same format, so h5py can read the result. A delta is the integer difference from an earlier chunk, encoded in the
// same way.
//
// wire.h encodes the metadata, and hash.h checksums both. Any thread may call these functions.
#pragma once

#include <cstddef>
#include <span>

#include "checkpoint/codec/frame.h"
#include "supervise/state.h"

namespace supervise::checkpoint {

struct ChunkFormat {
  DType dtype = DType::float32;
  std::size_t padded_bytes = 0;
};

/// Returns the size of the frame. `out` needs frame_bound(format.padded_bytes).
std::size_t encode_chunk(Bytes values, ChunkFormat format, std::span<std::byte> out);
/// Returns false if the frame is malformed. It says nothing about the values: check their hash.
[[nodiscard]] bool decode_chunk(Bytes frame, ChunkFormat format, std::span<std::byte> into);

/// Whether, judging by a sample, the difference from `base` saves enough to be worth reading both on a restore.
bool delta_pays(Bytes values, Bytes base, DType dtype);
/// Like encode_chunk(), for the difference from `base`, which it overwrites.
std::size_t encode_delta(Bytes values, std::span<std::byte> base, ChunkFormat format, std::span<std::byte> out);
/// Turns `base` into the values that encode_delta() was given.
[[nodiscard]] bool apply_delta(Bytes frame, ChunkFormat format, std::span<std::byte> base);

}  // namespace supervise::checkpoint
