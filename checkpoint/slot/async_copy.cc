#include "checkpoint/slot/async_copy.h"

#include <algorithm>

#include "checkpoint/cuda/side_stream.h"

namespace supervise::checkpoint {
namespace {

// For a smaller tensor, launching the checksum kernel takes about as long as copying the tensor at once.
constexpr std::uint64_t min_tensor_bytes = 256 << 10;
// The checksum kernel reads aligned words of this size.
constexpr std::uint64_t word_bytes = 4;

}  // namespace

std::unique_ptr<AsyncCopy> AsyncCopy::create(const Capture& capture, std::set<std::string> excluded) {
  const auto device = capture.cuda_device();
  if (!device) return nullptr;
  const cuda::SideStream* side_stream = cuda::SideStream::of(*device);
  return side_stream == nullptr ? nullptr : std::make_unique<AsyncCopy>(*device, *side_stream, std::move(excluded));
}

std::uint64_t AsyncCopy::try_add(const Catalog& catalog, const Value& value, const Strided& memory, std::byte* to) {
  const std::optional<CudaMemory>& where = memory.cuda();
  if (!where || where->device != device_ || (!empty() && where->stream != trainer_stream_)) return 0;
  if (value.bytes < min_tensor_bytes || cuda::address_of(memory.data()) % word_bytes != 0) return 0;
  // Resizable values are buffers and random generators, which the next forward pass is going to change.
  if (value.scope == Scope::resizable && !value.placement) return 0;
  std::string label = catalog.label(value);
  if (tensors_.size() == cuda::SideStream::max_checksums || excluded_.contains(label)) return 0;

  trainer_stream_ = where->stream;
  tensors_.push_back({std::move(label), {memory.data(), value.bytes / word_bytes * word_bytes}, to});
  return tensors_.back().from.size();
}

void AsyncCopy::take_checksums() {
  std::vector<Bytes> ranges;
  ranges.reserve(tensors_.size());
  for (const Tensor& tensor : tensors_) ranges.push_back(tensor.from);
  checksums_ = side_stream_.checksums(ranges, trainer_stream_);
}

void AsyncCopy::copy() const {
  // Only one piece is queued at a time, so the trainer's own copies to the host wait for at most a millisecond of ours.
  constexpr std::size_t piece_bytes = 16 << 20;
  for (const Tensor& tensor : tensors_) {
    for (std::size_t at = 0; at < tensor.from.size(); at += piece_bytes) {
      side_stream_.to_host(tensor.from.subspan(at, std::min(piece_bytes, tensor.from.size() - at)), tensor.to + at);
    }
  }
}

std::vector<std::string> AsyncCopy::changed() const {
  std::vector<std::string> labels;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Tensor& tensor = tensors_[i];
    if (cuda::checksum({tensor.to, tensor.from.size()}) != checksums_[i]) labels.push_back(tensor.label);
  }
  return labels;
}

}  // namespace supervise::checkpoint
