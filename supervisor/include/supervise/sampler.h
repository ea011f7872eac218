// Deals out samples so that a run sees the same data whatever its micro-batch and number of ranks.
//
//   for (const supervise::MicroBatch& part : sampler.next()) {
//     (mean_loss(part.samples) * part.weight).backward();
//   }
//   average_gradients_over_ranks();
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "supervise/state.h"
#include "supervise/worker.h"

namespace supervise {

struct SamplerOptions {
  std::int64_t samples = 0;       ///< In the data set.
  std::int64_t global_batch = 0;  ///< Samples in one update, over all ranks.
  std::int64_t micro_batch = 0;   ///< The most that a rank works on at once. 0 means its whole share.
  std::uint64_t seed = 0;
  bool shuffle = true;
  std::int64_t micro_batch_floor = 1;  ///< No remedy sets the micro-batch lower than this.
  bool adapt_micro_batch = true;       ///< False keeps the micro-batch as it is, whatever fails.
  /// If a sample's loss depends on the others in its micro-batch: why, such as "the loss uses in-batch negatives".
  std::string changes_results = {};
};

/// Epochs follow each other without a gap, each in its own order, so every update has exactly `global_batch` samples.
/// docs/api.md specifies the order.
class Sampler {
 public:
  /// Offers the supervisor the micro-batch as a knob. Throws std::invalid_argument.
  Sampler(Worker& worker, const SamplerOptions& options);

  Batch next();
  /// What next() will return after so many further calls, for a loader that reads ahead.
  [[nodiscard]] Batch peek(std::int64_t updates_ahead) const;

  [[nodiscard]] std::int64_t samples() const { return options_.samples; }
  /// How many samples all ranks together have taken.
  [[nodiscard]] std::int64_t position() const { return position_; }
  /// The epoch, counted from 1, in which the next batch begins.
  [[nodiscard]] std::int64_t epoch() const { return position_ / options_.samples + 1; }
  /// The micro-batch of this attempt. Unless this or peek() is called, a remedy may be lifted with no restart, so that
  /// next() goes on with a larger one.
  [[nodiscard]] std::int64_t micro_batch() const;

  // For Worker::track().
  void save(StateWriter& out) const;
  void load(StateReader& in);

 private:
  /// How many samples --skip-batches leaves out between the last batch that was taken and that of this update.
  [[nodiscard]] std::int64_t skipped_until(std::int64_t step) const;

  Worker* worker_;
  SamplerOptions options_;
  std::int64_t wanted_micro_batch_ = 0;
  std::int64_t position_ = 0;
  std::optional<std::int64_t> last_step_;  ///< The update that next() was last called for.
};

}  // namespace supervise
