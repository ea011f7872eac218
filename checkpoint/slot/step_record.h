#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/slot/slot.h"

namespace supervise::checkpoint {

/// What a rank notes at the end of a step, so that a snapshot of that step can still be taken when the next one fails.
///
/// Until the next update, the weights and the optimizer's state stay as they are, and every rank has them. So those
/// tensors are only *pointed to*. Everything else, such as generators, buffers and the position in the data, is
/// *copied* into a small slot that outlives the rank. A survivor can then make the payload of a dead rank from its own
/// memory and that slot. That does not hold for shards, so a record with any serves only its own rank.
///
/// Nothing forces a trainer to leave the tensors alone, so each has a fingerprint: of a few samples, or on request of
/// all its bytes.
class StepRecord {
 public:
  struct Limits {
    std::uint64_t max_copied_bytes = 0;
    bool may_point = false;                 ///< The trainer says when its update begins.
    const std::set<std::string>& changing;  ///< The labels of the tensors that change before then.
  };
  /// Keeps the tensors alive that a record points to.
  using Owners = std::vector<std::shared_ptr<const void>>;

  /// Runs every `save`. Returns null if that gives more to copy than the limits allow.
  static std::unique_ptr<StepRecord> make(const std::vector<Tracked>& tracked, std::int64_t step, const Limits& limits);

  [[nodiscard]] std::int64_t step() const { return step_; }
  /// The stream of its tensors on a GPU, if it has any.
  [[nodiscard]] const std::optional<CudaMemory>& cuda() const { return cuda_; }
  [[nodiscard]] bool points_to_host() const;
  [[nodiscard]] bool points_to_device() const;

  /// Begins to fill the slot that `get_slot` gives for so many bytes. Call Slot::end_fill() once cuda() has caught up.
  [[nodiscard]] Owners copy_into(const std::function<Slot&(std::uint64_t)>& get_slot);

  /// Replaces the fingerprints with ones of all bytes. It waits for the GPU.
  void fingerprint_in_full();
  /// After fingerprint_in_full(), on the training thread: the labels of the tensors that have changed since.
  [[nodiscard]] std::vector<std::string> changed() const;

  /// Passes the payload of the rank at `place` to `use`, on any thread and without waiting for the trainer's GPU
  /// stream. `own` is this record's slot. For another rank, `theirs` are the slots of its records.
  /// Throws Damaged if a record is missing, or if the tensors prove to have changed once `use` has returned.
  void with_payload(Place place, int own, const std::optional<std::vector<int>>& theirs,
                    const std::function<void(const Capture&)>& use) const;

 private:
  class Recorder;
  class Copy;

  struct Entry {
    std::size_t tracked = 0;
    std::string name;
    Kind kind = Kind::tensor;
    Scope scope = Scope::replicated;
    Values values = Values::any;
    TensorView view = {};
    std::function<TensorView()> fetch = {};
    std::uint64_t bytes = 0;
    std::optional<Shard> shard = {};
    bool pointed_to = false;
    std::optional<std::uint64_t> fingerprint = {};
  };

  explicit StepRecord(std::int64_t step) : step_(step) {}

  bool choose_what_to_copy(const Limits& limits);
  void sample_host_tensors();
  [[nodiscard]] std::string label(const Entry& entry) const { return names_[entry.tracked] + '/' + entry.name; }
  [[nodiscard]] SnapshotInfo info(bool serves_others) const;
  /// A few stretches of the tensors on the GPU. Copies of them serve as their fingerprint.
  [[nodiscard]] std::vector<Bytes> device_samples() const;
  /// By entry. `stream` is where the GPU computes them.
  [[nodiscard]] std::vector<std::optional<std::uint64_t>> full_fingerprints(void* stream) const;
  void require_unchanged(const Copy& own) const;
  void write_merged(StateWriter& out, std::size_t tracked, const Copy& own, const Copy& of_rank) const;

  std::int64_t step_;
  std::vector<std::string> names_;  ///< Of the tracked states.
  std::vector<Entry> entries_;
  std::optional<CudaMemory> cuda_;
  bool serves_others_ = true;  ///< All that is this rank's own is copied.
  bool in_full_ = false;
};

}  // namespace supervise::checkpoint
