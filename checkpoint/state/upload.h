#pragma once

#include <cstddef>
#include <optional>

#include "checkpoint/cuda/cuda.h"
#include "checkpoint/io/thread_pool.h"
#include "checkpoint/state/contents.h"
#include "checkpoint/state/strided.h"

namespace supervise::checkpoint {

/// Loads values into a GPU's memory through two halves of a pinned buffer: threads decode chunks into one half while
/// the GPU copies the other. The buffer is made on first use.
class Uploader {
 public:
  /// Returns when the value is on the device. `into` must be in a GPU's memory.
  void upload(const Contents& contents, std::size_t value, const Strided& into, ThreadPool& pool);

 private:
  Buffer buffer_;
  std::optional<cuda::Pinned> pinned_;
};

}  // namespace supervise::checkpoint
