#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/io/buffer.h"
#include "supervise/state.h"

namespace supervise::checkpoint {

/// A tensor's memory, addressed as if it were contiguous and row-major. Ranges are in bytes, and hold whole elements.
class Strided {
 public:
  /// `strides` are in elements: one for each dimension, or none for a contiguous tensor.
  /// Throws std::invalid_argument for a tensor on a GPU that is not contiguous.
  Strided(const void* data, const TensorInfo& info, std::span<const std::int64_t> strides,
          std::optional<CudaMemory> cuda = {});

  /// Whether data() is contiguous host memory.
  [[nodiscard]] bool plain() const { return axes_.empty() && !cuda_; }
  [[nodiscard]] const std::optional<CudaMemory>& cuda() const { return cuda_; }
  [[nodiscard]] std::byte* data() const { return data_; }
  /// Whether a stride of 0 makes several elements share their memory.
  [[nodiscard]] bool expanded() const;

  void gather(std::uint64_t offset, std::span<std::byte> into) const;
  /// Only for host memory that was given as writable.
  void scatter(std::uint64_t offset, Bytes from) const;

  bool operator==(const Strided& other) const {
    return data_ == other.data_ && run_bytes_ == other.run_bytes_ && axes_ == other.axes_;
  }

 private:
  struct Axis {
    std::int64_t extent = 0;
    std::int64_t step = 0;  ///< In bytes.

    bool operator==(const Axis&) const = default;
  };

  template <typename Copy>
  void walk(std::uint64_t offset, std::size_t size, Copy copy) const;

  std::byte* data_;
  std::optional<CudaMemory> cuda_;
  std::size_t run_bytes_;   ///< How many bytes lie together.
  std::vector<Axis> axes_;  ///< How those runs are laid out, innermost axis first.
};

}  // namespace supervise::checkpoint
