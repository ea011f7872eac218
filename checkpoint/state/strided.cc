#include "checkpoint/state/strided.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "checkpoint/cuda/cuda.h"

namespace supervise::checkpoint {
namespace {

/// Sizes known at compile time become single moves.
inline void copy_run(std::byte* to, const std::byte* from, std::size_t size) {
  if (size == 4) {
    std::memcpy(to, from, 4);
  } else if (size == 2) {
    std::memcpy(to, from, 2);
  } else {
    std::memcpy(to, from, size);
  }
}

}  // namespace

Strided::Strided(const void* data, const TensorInfo& info, std::span<const std::int64_t> strides,
                 std::optional<CudaMemory> cuda)
    : data_(static_cast<std::byte*>(const_cast<void*>(data))), cuda_(cuda), run_bytes_(size_of(info.dtype)) {
  const auto width = static_cast<std::int64_t>(run_bytes_);
  for (std::size_t i = strides.size(); i-- > 0;) {
    const Axis axis{info.shape[i], strides[i] * width};
    if (axis.extent == 1) continue;
    if (axes_.empty() && axis.step == static_cast<std::int64_t>(run_bytes_)) {
      run_bytes_ *= static_cast<std::size_t>(axis.extent);
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) run_bytes_ = 0;  // Contiguous views compare equal, with strides given or not.
  if (cuda_ && !axes_.empty() && data_ != nullptr)
    throw std::invalid_argument("a tensor in GPU memory must be contiguous");
}

bool Strided::expanded() const {
  return std::any_of(axes_.begin(), axes_.end(), [](const Axis& axis) { return axis.step == 0; });
}

/// Calls `copy(memory, position in the range, size)` for each run in the range.
template <typename Copy>
void Strided::walk(std::uint64_t offset, std::size_t size, Copy copy) const {
  if (axes_.empty()) return copy(data_ + offset, 0, size);
  const Axis inner = axes_.front();
  for (std::size_t done = 0; done < size;) {
    auto run = static_cast<std::int64_t>((offset + done) / run_bytes_);
    std::size_t skip = (offset + done) % run_bytes_;
    std::int64_t left_in_row = inner.extent - run % inner.extent;
    std::int64_t at = 0;
    for (const Axis& axis : axes_) {
      at += run % axis.extent * axis.step;
      run /= axis.extent;
    }
    for (; left_in_row > 0 && done < size; --left_in_row, at += inner.step, skip = 0) {
      const std::size_t length = std::min(run_bytes_ - skip, size - done);
      copy(data_ + at + skip, done, length);
      done += length;
    }
  }
}

void Strided::gather(std::uint64_t offset, std::span<std::byte> into) const {
  if (cuda_) {
    cuda::Copies copies;
    copies.to_host(*cuda_, data_ + offset, into);
    return copies.wait();
  }
  walk(offset, into.size(),
       [into](const std::byte* memory, std::size_t at, std::size_t size) { copy_run(&into[at], memory, size); });
}

void Strided::scatter(std::uint64_t offset, Bytes from) const {
  walk(offset, from.size(),
       [from](std::byte* memory, std::size_t at, std::size_t size) { copy_run(memory, &from[at], size); });
}

}  // namespace supervise::checkpoint
