#include "checkpoint/cuda/side_stream.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "checkpoint/cuda/cuda.h"

namespace supervise::checkpoint::cuda {
namespace {

constexpr unsigned threads_in_block = 256;
constexpr std::uint64_t words_for_block = 16 * threads_in_block;
constexpr std::uint64_t max_blocks = 1024;

// This kernel adds checksum() to *sum. It is PTX, which the driver compiles, so that a build needs no CUDA toolkit.
constexpr const char* kernel_source = R"ptx(
.version 6.0
.target sm_50
.address_size 64

.visible .entry checksum(.param .u64 words_in, .param .u64 count_in, .param .u64 sum_in) {
  .reg .pred done, idle;
  .reg .b32 thread, block, width, blocks, lane, word, weight, shifted, low, high, distance;
  .reg .b64 words, count, sum, index, stride, address, total, other;

  ld.param.u64 words, [words_in];
  ld.param.u64 count, [count_in];
  ld.param.u64 sum, [sum_in];
  cvta.to.global.u64 words, words;
  cvta.to.global.u64 sum, sum;
  mov.u32 thread, %tid.x;
  mov.u32 block, %ctaid.x;
  mov.u32 width, %ntid.x;
  mov.u32 blocks, %nctaid.x;
  cvt.u64.u32 index, thread;
  mad.wide.u32 index, block, width, index;
  mul.wide.u32 stride, blocks, width;
  mov.u64 total, 0;

next_word:
  setp.ge.u64 done, index, count;
  @done bra add_lanes;
  mad.lo.u64 address, index, 4, words;
  ld.global.u32 word, [address];
  cvt.u32.u64 weight, index;
  mul.lo.u32 weight, weight, 0x9E3779B1;
  shr.u32 shifted, weight, 15;
  xor.b32 weight, weight, shifted;
  or.b32 weight, weight, 1;
  mad.wide.u32 total, word, weight, total;
  add.u64 index, index, stride;
  bra next_word;

add_lanes:
  mov.u32 distance, 16;
next_distance:
  mov.b64 {low, high}, total;
  shfl.sync.bfly.b32 low, low, distance, 31, 0xFFFFFFFF;
  shfl.sync.bfly.b32 high, high, distance, 31, 0xFFFFFFFF;
  mov.b64 other, {low, high};
  add.u64 total, total, other;
  shr.u32 distance, distance, 1;
  setp.eq.u32 done, distance, 0;
  @!done bra next_distance;

  and.b32 lane, thread, 31;
  setp.ne.u32 idle, lane, 0;
  @!idle red.global.add.u64 [sum], total;
  ret;
}
)ptx";

}  // namespace

std::uint64_t checksum(Bytes words) {
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < words.size() / 4; ++index) {
    std::uint32_t word = 0;
    std::memcpy(&word, words.data() + 4 * index, 4);
    const std::uint32_t mixed = static_cast<std::uint32_t>(index) * 0x9E3779B1U;
    total += std::uint64_t{word} * ((mixed ^ mixed >> 15) | 1U);
  }
  return total;
}

SideStream::SideStream(int device) : device_(device) {
  constexpr unsigned independent_of_the_default_stream = 1;
  Handle module = nullptr;
  on_device(device, [&](Driver& driver) { return driver.load_module(&module, kernel_source); });
  on_device(device, [&](Driver& driver) { return driver.find_kernel(&kernel_, module, "checksum"); });
  on_device(device, [&](Driver& driver) { return driver.allocate(&sums_, max_checksums * sizeof(std::uint64_t)); });
  on_device(device, [&](Driver& driver) { return driver.create_stream(&stream_, independent_of_the_default_stream); });
}

const SideStream* SideStream::of(int device) {
  static std::mutex mutex;
  // Never destroyed: a copy may be under way while the process exits.
  static auto& known = *new std::map<int, std::optional<SideStream>>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = known.try_emplace(device);
  try {
    if (is_new) entry->second = SideStream(device);
  } catch (const std::runtime_error& error) {
    warn_of_slowdown("the GPU's checksum kernel cannot be set up, so snapshots do not overlap training", error);
  }
  return entry->second ? &*entry->second : nullptr;
}

std::vector<std::uint64_t> SideStream::checksums(const std::vector<Bytes>& ranges, void* stream) const {
  if (ranges.size() > max_checksums) throw std::length_error("too many checksums");
  std::vector<std::uint64_t> sums(ranges.size());
  const std::size_t bytes = sums.size() * sizeof(std::uint64_t);
  on_device(device_, [&](Driver& driver) {
    Result result = driver.set_bytes(sums_, 0, bytes, stream);
    for (std::size_t i = 0; result == 0 && i < ranges.size(); ++i) {
      DeviceAddress words = address_of(ranges[i].data());
      std::uint64_t count = ranges[i].size() / 4;
      DeviceAddress sum = sums_ + i * sizeof(std::uint64_t);
      std::array<void*, 3> arguments{&words, &count, &sum};
      const auto blocks = static_cast<unsigned>(std::min(count / words_for_block + 1, max_blocks));
      result = driver.launch(kernel_, blocks, 1, 1, threads_in_block, 1, 1, 0, stream, arguments.data(), nullptr);
    }
    if (result == 0) result = driver.copy_to_host(sums.data(), sums_, bytes, stream);
    return result == 0 ? driver.synchronize(stream) : result;
  });
  return sums;
}

void SideStream::to_host(Bytes from, std::byte* to) const {
  Copies copies;
  copies.to_host({device_, stream_}, from.data(), {to, from.size()});
  copies.wait();
}

}  // namespace supervise::checkpoint::cuda
