#include "checkpoint/slot/late_copy.h"

#include <algorithm>
#include <atomic>

#include "checkpoint/cuda/side_stream.h"
#include "checkpoint/slot/write_watch.h"

namespace supervise::checkpoint {
namespace {

// Guarding less takes about as long as copying it.
constexpr std::uint64_t smallest_value = 256 << 10;
// On the host, each may split a mapping in three, and a process can have 65,530.
constexpr std::size_t most_values = cuda::SideStream::max_checksums;

/// The kernel notes any write, from before the first byte is copied until after the last.
class HostCopy final : public LateCopy {
 public:
  explicit HostCopy(const std::set<std::string>& restless) : LateCopy(restless) {}

  [[nodiscard]] bool possible() const { return static_cast<bool>(watch_); }

  void begin() override {
    constexpr std::size_t piece_bytes = 2 << 20;
    for (std::size_t item = 0; item < items().size(); ++item) {
      const std::size_t size = items()[item].from.size();
      for (std::size_t at = 0; at < size; at += piece_bytes) {
        pieces_.push_back({item, at, std::min(piece_bytes, size - at)});
      }
    }
    spoiled_ = std::vector<std::atomic<bool>>(items().size());
  }

  void help() override {
    for (std::size_t index = next_++; index < pieces_.size(); index = next_++) {
      const auto [item, at, size] = pieces_[index];
      const Bytes from = items()[item].from.subspan(at, size);
      if (!copy_if_mapped(from, items()[item].to + at) || !watch_.untouched(from)) spoiled_[item] = true;
      if (++done_ == pieces_.size()) done_.notify_all();
    }
  }

  void read() override {
    help();
    for (std::size_t done = done_; done < pieces_.size(); done = done_) done_.wait(done);
    watch_.clear();
  }

 private:
  struct Piece {
    std::size_t item;
    std::size_t at;
    std::size_t size;
  };

  Bytes guard(const Strided& memory, Bytes bytes) override { return memory.plain() ? watch_.add(bytes) : Bytes(); }
  [[nodiscard]] bool is_intact(std::size_t item) const override { return !spoiled_[item]; }

  WriteWatch watch_;
  std::vector<Piece> pieces_;
  std::atomic<std::size_t> next_{0};
  std::atomic<std::size_t> done_{0};
  std::vector<std::atomic<bool>> spoiled_;
};

/// The GPU takes a checksum of each tensor, at some fifty times the speed of the copy, which must then have the same.
class DeviceCopy final : public LateCopy {
 public:
  DeviceCopy(const std::set<std::string>& restless, int device, const cuda::SideStream& side)
      : LateCopy(restless), device_(device), side_(side) {}

  void begin() override {
    std::vector<Bytes> ranges;
    for (const Item& item : items()) ranges.push_back(item.from);
    sums_ = side_.checksums(ranges, stream_);
  }

  void read() override {
    // One at a time, so that the trainer's own copies to the host never queue behind more than a millisecond of ours.
    constexpr std::size_t piece_bytes = 16 << 20;
    for (const Item& item : items()) {
      for (std::size_t at = 0; at < item.from.size(); at += piece_bytes) {
        side_.to_host(item.from.subspan(at, std::min(piece_bytes, item.from.size() - at)), item.to + at);
      }
    }
  }

 private:
  Bytes guard(const Strided& memory, Bytes bytes) override {
    const std::optional<CudaMemory>& where = memory.cuda();
    if (!where || where->device != device_ || cuda::address_of(bytes.data()) % 4 != 0) return {};
    if (empty()) stream_ = where->stream;
    return where->stream == stream_ ? bytes.first(bytes.size() / 4 * 4) : Bytes();
  }

  [[nodiscard]] bool is_intact(std::size_t item) const override {
    return cuda::checksum({items()[item].to, items()[item].from.size()}) == sums_[item];
  }

  int device_;
  const cuda::SideStream& side_;
  void* stream_ = nullptr;
  std::vector<std::uint64_t> sums_;
};

}  // namespace

std::unique_ptr<LateCopy> LateCopy::create(const Capture& capture, const std::set<std::string>& restless) {
  // A GPU may write to the host's tensors without the kernel seeing it, so beside one they are copied at once.
  if (const auto device = capture.cuda_device()) {
    const cuda::SideStream* side = cuda::SideStream::of(*device);
    return side == nullptr ? nullptr : std::make_unique<DeviceCopy>(restless, *device, *side);
  }
  auto copy = std::make_unique<HostCopy>(restless);
  return copy->possible() ? std::move(copy) : nullptr;
}

LateCopy::Range LateCopy::adopt(const Catalog& catalog, const Value& value, const Strided& memory, std::byte* to) {
  // What is resizable is buffers and generators, which the forward pass changes.
  if (value.kind != Kind::tensor || value.scope == Scope::resizable || value.bytes < smallest_value) return {};
  std::string label = catalog.label(value);
  if (items_.size() == most_values || restless_.contains(label)) return {};
  const Bytes guarded = guard(memory, {memory.data(), value.bytes});
  if (guarded.empty()) return {};
  const auto begin = static_cast<std::uint64_t>(guarded.data() - memory.data());
  items_.push_back({std::move(label), guarded, to + begin});
  return {begin, begin + guarded.size()};
}

std::vector<std::string> LateCopy::changed() const {
  std::vector<std::string> labels;
  for (std::size_t item = 0; item < items_.size(); ++item) {
    if (!is_intact(item)) labels.push_back(items_[item].label);
  }
  return labels;
}

}  // namespace supervise::checkpoint
