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

/// A StateWriter that treats scalars and byte strings as small tensors, of which it makes a copy.
class ValueWriter : public StateWriter {
 public:
  void tensor(std::string_view name, TensorView view, Scope scope, Values values) final;
  void integer(std::string_view name, std::int64_t value, Scope scope) final;
  void real(std::string_view name, double value, Scope scope) final;
  void bytes(std::string_view name, std::string_view value, Scope scope) final;

 private:
  virtual void add(std::string_view name, Kind kind, TensorView view, Scope scope, Values values) = 0;
  void add_copy(std::string_view name, Kind kind, std::string_view bytes, TensorInfo info, Scope scope);
};

/// Hashes a small tensor, or a few evenly spaced stretches of a large one.
Hash hash_of_samples(const Strided& memory, DType dtype, std::uint64_t bytes);

/// One rank's payload as views of the trainer's memory. Every rank computes the same partition of the replicated
/// tensors, whole and balanced by size, so the ranks need not communicate. For the same reason, a shard's name
/// decides which of its replicas stores it.
class Capture final : public RankPayload {
 public:
  /// Runs every `save`. It copies no tensor, but fetches those given on demand that it holds or samples.
  Capture(Place place, const std::vector<Tracked>& tracked);

  /// The size of a slot that holds this payload.
  [[nodiscard]] std::uint64_t slot_bytes() const;
  /// False if any value is Scope::per_rank.
  [[nodiscard]] bool resizable() const;

  /// Whether any `save` gave a shard, be it one that this rank does not store.
  [[nodiscard]] bool sharded() const { return sharded_; }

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
  /// Calls the `fetch` function of a tensor that was given on demand, unless it has been called already.
  void fetch(std::size_t value);

  int local_ranks_;
  bool sharded_ = false;
  RankCatalog rank_catalog_;
  std::optional<int> cuda_device_;
  std::vector<Strided> memory_;
  std::vector<std::shared_ptr<const void>> owners_;
  std::map<std::size_t, std::function<TensorView()>> unfetched_;  ///< By value. Empty once it is constructed.
};

}  // namespace supervise::checkpoint
