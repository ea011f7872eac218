#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "checkpoint/state/rank_payload.h"
#include "checkpoint/state/snapshot.h"
#include "checkpoint/state/strided.h"

namespace supervise::checkpoint {

/// One rank's share of a snapshot, as views of the trainer's memory: its own values, and those replicated tensors that
/// fall to it. Every rank deals the replicated tensors out in the same way, whole and balanced by size.
class Capture final : public RankPayload {
 public:
  /// Runs every `save`, and copies no tensor but those of its share that were given on demand.
  Capture(Place place, const std::vector<Tracked>& tracked);

  /// The size of a slot that holds this share.
  [[nodiscard]] std::uint64_t slot_bytes() const;
  /// False if any value is Scope::per_rank.
  [[nodiscard]] bool resizable() const;

  /// A GPU that holds some of the state, if any does.
  [[nodiscard]] std::optional<int> cuda_device() const { return cuda_device_; }

  [[nodiscard]] const RankCatalog& rank_catalog() const override { return rank_catalog_; }
  void read(const Part& part, std::span<std::byte> into) const override;
  [[nodiscard]] int local_processes() const override { return local_ranks_; }
  /// Where a value's bytes are.
  [[nodiscard]] const Strided& memory(std::size_t value) const { return memory_[value]; }

 private:
  class Recorder;

  void find_tied();
  void partition(int ranks);
  void take_digests();
  void place_view(std::size_t value, TensorView view);
  /// Does nothing for a value whose memory is known.
  void fetch(std::size_t value);

  int local_ranks_;
  RankCatalog rank_catalog_;
  std::optional<int> cuda_device_;
  std::vector<Strided> memory_;
  std::vector<std::shared_ptr<const void>> owners_;
  std::map<std::size_t, std::function<TensorView()>> unfetched_;  ///< By value. Empty once it is constructed.
};

}  // namespace supervise::checkpoint
