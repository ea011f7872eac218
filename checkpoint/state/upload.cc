#include "checkpoint/state/upload.h"

namespace supervise::checkpoint {
namespace {

// The largest chunk must fit in one half of the buffer.
constexpr std::size_t half_bytes = 16 << 20;

}  // namespace

void Uploader::upload(const Contents& contents, std::size_t value, const Strided& into, ThreadPool& pool) {
  const std::span buffer = buffer_.take(2 * half_bytes);
  if (!pinned_) pinned_.emplace(into.cuda()->device, buffer);
  const Catalog& catalog = contents.catalog();
  const std::uint64_t chunks = catalog.values[value].chunks();
  cuda::Copies copies;
  for (std::size_t next = 0, turn = 0; next < chunks; ++turn) {
    Batch parts{catalog.part(value, next++)};
    const std::uint64_t start = parts.front().offset;
    const auto reach = [start](const Part& part) { return part.offset + part.size - start; };
    while (next < chunks && reach(catalog.part(value, next)) <= half_bytes)
      parts.push_back(catalog.part(value, next++));

    const std::span half = buffer.subspan(turn % 2 * half_bytes, reach(parts.back()));
    pool.run(parts.size(), [&](std::size_t i, std::size_t /*lane*/) {
      contents.read(parts[i], half.subspan(parts[i].offset - start, parts[i].size));
    });
    copies.wait();  // The other half is the next to be overwritten.
    copies.to_device(*into.cuda(), half, into.data() + start);
  }
  copies.wait();
}

}  // namespace supervise::checkpoint
