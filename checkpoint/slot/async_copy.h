#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/state/capture.h"

namespace supervise::checkpoint {

namespace cuda {
class SideStream;
}

/// Copies a snapshot's large GPU tensors into a slot while the trainer runs its next forward and backward pass.
///
/// Nothing stops the trainer from changing a tensor during the copy. So the GPU first takes a checksum of each tensor,
/// which is about fifty times as fast as copying it, and the copy counts only if it has the same checksum.
///
/// Slot::begin_fill() calls try_add() and take_checksums() on the training thread. Another thread then calls copy(),
/// followed by changed().
class AsyncCopy {
 public:
  /// Returns null if the capture has no tensor on a GPU, or if that GPU cannot run the checksum kernel.
  /// The values whose labels are in `excluded` are never added.
  static std::unique_ptr<AsyncCopy> create(const Capture& capture, std::set<std::string> excluded);

  AsyncCopy(int device, const cuda::SideStream& side_stream, std::set<std::string> excluded)
      : device_(device), side_stream_(side_stream), excluded_(std::move(excluded)) {}

  /// Offers it a value that is to be copied to `to`. Returns how many of the value's first bytes it will copy, which
  /// may be none. The caller copies the rest.
  std::uint64_t try_add(const Catalog& catalog, const Value& value, const Strided& memory, std::byte* to);
  [[nodiscard]] bool empty() const { return tensors_.empty(); }
  /// Waits for the work that the trainer has queued, and records the checksums of the tensors as it leaves them.
  void take_checksums();

  /// Returns when the trainer's memory is no longer needed. Throws std::runtime_error if the GPU fails.
  void copy() const;
  /// Returns the labels of the values whose copies do not match their checksums.
  [[nodiscard]] std::vector<std::string> changed() const;

 private:
  struct Tensor {
    std::string label;
    Bytes from;
    std::byte* to = nullptr;
  };

  int device_;
  const cuda::SideStream& side_stream_;
  std::set<std::string> excluded_;
  void* trainer_stream_ = nullptr;  ///< All of the tensors belong to this stream.
  std::vector<Tensor> tensors_;
  std::vector<std::uint64_t> checksums_;
};

}  // namespace supervise::checkpoint
