#include "checkpoint/state/planner.h"

namespace supervise::checkpoint {

std::vector<const StoredBox*> boxes_to_read(const Tiling& tiling, const Box& wanted) {
  std::vector<const StoredBox*> needed;
  for (const StoredBox& stored : tiling) {
    if (intersect(stored.box, wanted)) needed.push_back(&stored);
  }
  return needed;
}

void plan_chunks(const Catalog& catalog, std::size_t value, const Box& wanted, std::vector<ChunkRead>& reads) {
  const Box stored = catalog.values[value].box();
  const auto overlap = intersect(stored, wanted);
  if (!overlap) return;
  const Box within = overlap->seen_from(stored.offset);
  const std::size_t holder = catalog.values[value].tied.value_or(value);
  const std::size_t width = size_of(catalog.values[holder].info.dtype);
  std::int64_t first = 0;
  for (std::uint64_t chunk = 0; first < within.volume(); ++chunk) {
    const Part part = catalog.part(holder, chunk);
    const std::int64_t end =
        within.count_before(stored.shape, static_cast<std::int64_t>((part.offset + part.size) / width));
    if (end > first) reads.push_back({part, stored, *overlap, first, end});
    first = end;
  }
}

}  // namespace supervise::checkpoint
