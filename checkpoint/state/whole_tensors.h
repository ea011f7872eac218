#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "checkpoint/state/box_reader.h"

namespace supervise::checkpoint {

/// Shows a snapshot as if no tensor were sharded: each is one replicated value, whose chunks are put together as they
/// are read. Exports and comparisons use it, and so never hold a whole tensor.
class WholeTensors final : public Snapshot {
 public:
  /// With larger chunks, a stored chunk that lies across two of them is rarer.
  explicit WholeTensors(Snapshot& snapshot, std::uint64_t chunk_bytes = usual_chunk_bytes);
  explicit WholeTensors(std::unique_ptr<Snapshot> snapshot) : WholeTensors(*snapshot) { owned_ = std::move(snapshot); }

  [[nodiscard]] const SnapshotInfo& info() const override { return snapshot_->info(); }
  [[nodiscard]] const Catalog& catalog() const override { return catalog_; }
  [[nodiscard]] const ShardIndex& shards() const override { return none_; }
  void read(const Part& part, std::span<std::byte> into) const override;
  void check_not_overwritten() const override { snapshot_->check_not_overwritten(); }
  void pin_files() override { snapshot_->pin_files(); }

 private:
  std::unique_ptr<Snapshot> owned_;
  Snapshot* snapshot_;
  mutable ShardFinder finder_;
  Catalog catalog_;                   ///< The snapshot's other values come first, and then the sharded tensors.
  std::vector<std::size_t> sources_;  ///< Where each of those other values is in the snapshot's catalog.
  ShardIndex none_;
};

}  // namespace supervise::checkpoint
