#include "checkpoint/state/whole_tensors.h"

namespace supervise::checkpoint {

WholeTensors::WholeTensors(Snapshot& snapshot, std::uint64_t chunk_bytes)
    : snapshot_(&snapshot), finder_(snapshot), catalog_{snapshot.catalog().tracked, {}} {
  for (int rank = 0; rank < snapshot.info().ranks; ++rank) snapshot.list_rank(rank);
  const std::vector<Value>& values = snapshot_->catalog().values;
  std::vector<std::uint32_t> places(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i].placement) continue;
    places[i] = static_cast<std::uint32_t>(sources_.size());
    sources_.push_back(i);
    if (Value& copy = catalog_.values.emplace_back(values[i]); copy.tied) copy.tied = places[*copy.tied];
  }
  for (const ShardedTensor& tensor : snapshot_->shards().tensors) {
    Value& whole = catalog_.values.emplace_back(tensor.whole);
    whole.position = static_cast<std::uint32_t>(catalog_.values.size() - 1);
    whole.grid = choose_grid(whole.info, whole.bytes, chunk_bytes);
  }
}

void WholeTensors::read(const Part& part, std::span<std::byte> into) const {
  if (part.value < sources_.size())
    return snapshot_->read({sources_[part.value], part.chunk, part.offset, part.size}, into);
  const ShardedTensor& tensor = snapshot_->shards().tensors[part.value - sources_.size()];
  const auto plan = [&](const Box& wanted) { return finder_.plan(tensor, wanted); };
  read_part_of_box(*snapshot_, plan, tensor.whole.box(), tensor.whole.info.dtype, part, into);
}

}  // namespace supervise::checkpoint
