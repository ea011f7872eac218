// Copies to and from GPUs, through the CUDA driver. Any thread may call these: each makes the device's primary context,
// which is the one that the CUDA runtime uses, current for the call. A failure is a std::runtime_error.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "checkpoint/io/buffer.h"
#include "supervise/state.h"

namespace supervise::checkpoint::cuda {

/// Copies that run on the trainer's own streams, and so after the work that it has queued there.
class Copies {
 public:
  Copies() = default;
  Copies(const Copies&) = delete;
  Copies& operator=(const Copies&) = delete;
  /// Waits too, since the memory that they use may be about to go.
  ~Copies();

  void to_host(CudaMemory where, const std::byte* from, std::span<std::byte> to);
  void to_device(CudaMemory where, Bytes from, std::byte* to);
  void wait();

 private:
  void note(CudaMemory where);

  std::vector<CudaMemory> streams_;
};

/// Host memory that GPUs can write to directly, which is several times faster. If the driver refuses, copies are
/// slower, and a warning says so.
class Pinned {
 public:
  Pinned(int device, std::span<std::byte> memory);
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned();

 private:
  int device_;
  std::byte* memory_ = nullptr;
};

}  // namespace supervise::checkpoint::cuda
