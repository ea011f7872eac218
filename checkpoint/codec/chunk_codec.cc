#include "checkpoint/codec/chunk_codec.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "checkpoint/codec/kernels.h"
#include "checkpoint/state/dtype.h"

namespace supervise::checkpoint {
namespace {

std::span<std::byte> plane_buffer(ChunkFormat format) {
  thread_local Buffer buffer;
  return buffer.take(format.padded_bytes);
}

/// Whether a stretch near the end occurs earlier too, as in tables and tiled tensors. Runs of one byte do not count.
bool repeats_itself(Bytes plane) {
  constexpr std::size_t length = 64;
  if (plane.size() < 4 * length) return false;
  const Bytes stretch = plane.last(length);
  if (std::count(stretch.begin(), stretch.end(), stretch.front()) > std::ssize(stretch) / 2) return false;
  return ::memmem(plane.data(), plane.size() - length, stretch.data(), length) != nullptr;
}

/// The bits that an element takes when each plane is entropy-coded on its own.
float bits_per_element(Bytes elements, std::size_t width) {
  const auto count = static_cast<float>(elements.size()) / static_cast<float>(width);
  float bits = 0;
  for (std::size_t plane = 0; plane < width; ++plane) {
    std::array<int, 256> seen{};
    for (std::size_t at = plane; at < elements.size(); at += width) ++seen[static_cast<std::size_t>(elements[at])];
    for (const int times : seen) {
      const float frequency = static_cast<float>(times) / count;
      if (times > 0) bits -= frequency * std::log2(frequency);
    }
  }
  return bits;
}

/// Fills `into` with short stretches from all over `data`, and returns the part filled.
std::span<std::byte> sample(Bytes data, std::span<std::byte> into) {
  constexpr std::size_t stretch = 64;
  if (data.size() <= into.size()) return {into.begin(), std::copy(data.begin(), data.end(), into.begin())};
  const std::size_t stretches = into.size() / stretch;
  for (std::size_t i = 0; i < stretches; ++i) {
    std::memcpy(&into[i * stretch], &data[(data.size() / stretch - 1) * i / (stretches - 1) * stretch], stretch);
  }
  return into;
}

}  // namespace

std::size_t encode_chunk(Bytes values, ChunkFormat format, std::span<std::byte> out) {
  const std::size_t width = size_of(format.dtype);
  const std::span buffer = plane_buffer(format);
  const Planes planes{buffer, width, values.size() / width};
  shuffle(values, width, buffer.data(), planes.stride());
  if (is_floating(format.dtype) && !repeats_itself(planes.plane(0))) return compress_without_matching(planes, out);
  for (std::size_t i = 0; i < width; ++i) {
    std::fill_n(buffer.data() + i * planes.stride() + planes.used, planes.stride() - planes.used, std::byte{0});
  }
  return compress_with_matching(planes, out);
}

bool decode_chunk(Bytes frame, ChunkFormat format, std::span<std::byte> into) {
  const std::size_t width = size_of(format.dtype);
  const std::span planes = plane_buffer(format);
  if (!decompress(frame, planes)) return false;
  unshuffle(planes.data(), planes.size() / width, width, into);
  return true;
}

bool delta_pays(Bytes values, Bytes base, DType dtype) {
  constexpr float min_saving = 0.04F;
  const std::size_t width = size_of(dtype);
  std::array<std::byte, 4096> value_space;
  std::array<std::byte, 4096> base_space;
  const std::span whole = sample(values, value_space);
  const std::span difference = sample(base, base_space);
  subtract(whole, width, difference.data());
  return bits_per_element(difference, width) < (1 - min_saving) * bits_per_element(whole, width);
}

std::size_t encode_delta(Bytes values, std::span<std::byte> base, ChunkFormat format, std::span<std::byte> out) {
  subtract(values, size_of(format.dtype), base.data());
  return encode_chunk(base, format, out);
}

bool apply_delta(Bytes frame, ChunkFormat format, std::span<std::byte> base) {
  thread_local Buffer buffer;
  const std::span difference = buffer.take(base.size());
  if (!decode_chunk(frame, format, difference)) return false;
  add(difference, size_of(format.dtype), base.data());
  return true;
}

}  // namespace supervise::checkpoint
