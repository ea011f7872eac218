#include "checkpoint/codec/frame.h"

#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#include "checkpoint/codec/kernels.h"

namespace supervise::checkpoint {
namespace {

std::size_t checked(std::size_t result) {
  if (ZSTD_isError(result) != 0) throw std::runtime_error(std::string("zstd failed: ") + ZSTD_getErrorName(result));
  return result;
}

template <typename Context>
using Owned = std::unique_ptr<Context, std::size_t (*)(Context*)>;

template <typename Context>
Owned<Context> own(Context* context, std::size_t (*free)(Context*)) {
  if (context == nullptr) throw std::bad_alloc();
  return {context, free};
}

Owned<ZSTD_CCtx> make_compressor(std::initializer_list<std::pair<ZSTD_cParameter, int>> settings) {
  auto context = own(ZSTD_createCCtx(), ZSTD_freeCCtx);
  for (const auto& [name, value] : settings) checked(ZSTD_CCtx_setParameter(context.get(), name, value));
  return context;
}

std::uint64_t word_at(Bytes data, std::size_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, &data[offset], sizeof word);
  return word;
}

/// Whether a sample of the bytes is so even that Huffman coding would save a few percent at most.
bool is_noise(Bytes block) {
  constexpr std::size_t sample_words = 96;
  const std::size_t words = std::min(block.size() / 8, sample_words);
  if (words == 0) return true;
  // An odd step, so that rows of a power of two are not all sampled in the same columns.
  const std::size_t step = words < sample_words ? 8 : ((block.size() - 8) / (words - 1) - 1) | 1;
  std::array<std::uint16_t, 256> seen{};
  std::size_t equal_pairs = 0;
  for (std::size_t i = 0; i < words; ++i) {
    for (const std::byte byte : block.subspan(i * step, 8)) equal_pairs += seen[static_cast<std::size_t>(byte)]++;
  }
  const std::size_t pairs = 8 * words * (8 * words - 1) / 2;
  return equal_pairs * 256 * 100 < pairs * 125;
}

/// Huffman codes cannot go below a bit a byte, so long runs of one byte become matches at distance 1.
void find_runs(Bytes block, std::vector<ZSTD_Sequence>& sequences) {
  constexpr std::size_t min_run_length = 12;
  sequences.clear();
  std::size_t done = 0;
  for (std::size_t at = 0; (at += find_flat_word(block.subspan(at))) + 8 <= block.size();) {
    const std::uint64_t word = word_at(block, at);
    std::size_t begin = at;
    const std::byte byte = block[begin];
    while (begin > done && block[begin - 1] == byte) --begin;
    while (at + 8 <= block.size() && word_at(block, at) == word) at += 8;
    while (at < block.size() && block[at] == byte) ++at;
    if (at - begin < min_run_length) continue;
    sequences.push_back({1, static_cast<unsigned>(begin + 1 - done), static_cast<unsigned>(at - begin - 1), 0});
    done = at;
  }
  sequences.push_back({0, static_cast<unsigned>(block.size() - done), 0, 0});
}

/// Builds a frame block by block (RFC 8878), so that noise costs one copy and each plane has its own Huffman table.
class FrameBuilder {
 public:
  FrameBuilder(std::span<std::byte> out, std::size_t content_size) : out_(out) {
    constexpr std::uint8_t single_segment_with_32_bit_size = 0xa0;
    put(ZSTD_MAGICNUMBER, 4);
    put(single_segment_with_32_bit_size, 1);
    put(content_size, 4);
  }

  void add(Bytes data) {
    const std::size_t blocks = (data.size() + ZSTD_BLOCKSIZE_MAX - 1) / ZSTD_BLOCKSIZE_MAX;
    for (std::size_t left = blocks; left > 0; --left) {
      const Bytes block = data.first((data.size() + left - 1) / left);
      is_noise(block) ? add_raw(block) : add_coded(block);
      data = data.subspan(block.size());
    }
  }

  void add_zeros(std::size_t count) {
    while (count > 0) {
      const std::size_t size = std::min<std::size_t>(count, ZSTD_BLOCKSIZE_MAX);
      begin_block(Block::run, size);
      put(0, 1);
      count -= size;
    }
  }

  std::size_t finish() {
    out_[last_block_] |= last_block_flag;
    return size_;
  }

 private:
  enum class Block { raw = 0, run = 1 };
  static constexpr std::byte last_block_flag{1};

  void add_raw(Bytes block) {
    begin_block(Block::raw, block.size());
    std::memcpy(&out_[size_], block.data(), block.size());
    size_ += block.size();
  }

  // zstd codes the block as a frame of its own, whose header is then dropped. That is sound because the only state
  // such a block takes from earlier ones is the latest match distance, which starts as 1 and here is always 1.
  void add_coded(Bytes block) {
    thread_local const auto context = make_compressor({{ZSTD_c_compressionLevel, 1},
                                                       {ZSTD_c_hashLog, ZSTD_HASHLOG_MIN},
                                                       {ZSTD_c_minMatch, 4},
                                                       {ZSTD_c_blockDelimiters, ZSTD_sf_explicitBlockDelimiters}});
    thread_local std::vector<ZSTD_Sequence> sequences;
    find_runs(block, sequences);
    const std::span frame = out_.subspan(size_);
    checked(ZSTD_CCtx_reset(context.get(), ZSTD_reset_session_only));
    const std::size_t size = checked(ZSTD_compressSequences(context.get(), frame.data(), frame.size(), sequences.data(),
                                                            sequences.size(), block.data(), block.size()));
    const std::size_t header = checked(ZSTD_frameHeaderSize(frame.data(), size));
    std::memmove(frame.data(), &frame[header], size - header);
    frame.front() &= ~last_block_flag;
    last_block_ = size_;
    size_ += size - header;
  }

  void begin_block(Block type, std::size_t size) {
    last_block_ = size_;
    put(size << 3 | static_cast<std::size_t>(type) << 1, 3);
  }

  void put(std::uint64_t value, std::size_t bytes) {
    std::memcpy(&out_[size_], &value, bytes);
    size_ += bytes;
  }

  std::span<std::byte> out_;
  std::size_t size_ = 0;
  std::size_t last_block_ = 0;
};

}  // namespace

std::size_t frame_bound(std::size_t size) {
  constexpr std::size_t headers_of_all_planes = 512;
  return ZSTD_compressBound(size) + headers_of_all_planes;
}

std::size_t compress_without_matching(const Planes& planes, std::span<std::byte> out) {
  FrameBuilder frame(out, planes.bytes.size());
  for (std::size_t i = 0; i < planes.count; ++i) {
    frame.add(planes.plane(i));
    frame.add_zeros(planes.stride() - planes.used);
  }
  return frame.finish();
}

std::size_t compress_with_matching(const Planes& planes, std::span<std::byte> out) {
  thread_local const auto context = make_compressor({{ZSTD_c_compressionLevel, 1}});
  return checked(ZSTD_compress2(context.get(), out.data(), out.size(), planes.bytes.data(), planes.bytes.size()));
}

bool decompress(Bytes frame, std::span<std::byte> into) {
  thread_local const auto context = own(ZSTD_createDCtx(), ZSTD_freeDCtx);
  // The magic number keeps damaged bytes away from zstd's decoders for its pre-1.0 formats.
  return frame.size() >= 8 && static_cast<std::uint32_t>(word_at(frame, 0)) == ZSTD_MAGICNUMBER &&
         ZSTD_decompressDCtx(context.get(), into.data(), into.size(), frame.data(), frame.size()) == into.size();
}

}  // namespace supervise::checkpoint
