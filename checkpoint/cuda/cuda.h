// This folder copies tensors to and from GPUs.
//
// It calls the CUDA driver directly and loads it on first use (driver.h), so a build needs no CUDA toolkit and a
// machine with no GPU needs no driver. Plain copies are queued on the trainer's own stream, which orders them after its
// work. Copies that overlap training use a stream of their own (side_stream.h).
//
// Any thread may call these. For the length of a call, the thread uses the device's primary context, which is the one
// that the CUDA runtime and so the trainer use. A failure is a std::runtime_error.
#pragma once

#include <cstddef>
#include <functional>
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
  /// The caller keeps the memory until the streams have caught up.
  void leave_running() { streams_.clear(); }

 private:
  void note(CudaMemory where);

  std::vector<CudaMemory> streams_;
};

/// Has a thread of the driver run `action` once the stream's present work is done, and before any later work begins.
/// The action must be quick, and must not call the driver.
void when_reached(CudaMemory where, std::function<void()> action);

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
