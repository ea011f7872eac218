#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "checkpoint/cuda/driver.h"
#include "checkpoint/io/buffer.h"

namespace supervise::checkpoint::cuda {

/// Copies from a GPU beside the trainer's work, and takes the checksums that show whether a tensor changed meanwhile.
/// One snapshot uses it at a time. A failure is a std::runtime_error.
class SideStream {
 public:
  static constexpr std::size_t max_checksums = 8192;

  /// It lasts as long as the process. Null, with one warning, if the device refuses a stream, memory or the kernel.
  static const SideStream* of(int device);

  /// The checksum() of each range of device memory, after the work on the trainer's `stream`. It waits for them.
  [[nodiscard]] std::vector<std::uint64_t> checksums(const std::vector<Bytes>& ranges, void* stream) const;
  /// Copies on the side stream and waits for that. The trainer's streams are not held up.
  void to_host(Bytes from, std::byte* to) const;
  [[nodiscard]] Handle handle() const { return stream_; }

 private:
  explicit SideStream(int device);

  int device_;
  Handle stream_ = nullptr;
  Handle kernel_ = nullptr;
  DeviceAddress sums_ = 0;
};

/// Computes the GPU kernel's checksum for host memory, in whole 32-bit words. A change to any one word changes it.
std::uint64_t checksum(Bytes words);

}  // namespace supervise::checkpoint::cuda
