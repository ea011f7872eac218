#include "supervise/sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "supervisor/worker/partition.h"
#include "supervisor/worker/trace.h"

namespace supervise {

Sampler::Sampler(Worker& worker, const SamplerOptions& options) : worker_(&worker), options_(options) {
  if (options.samples < 1 || options.global_batch < 1 || options.micro_batch < 0) {
    throw std::invalid_argument(fmt::format(
        "Sampler: samples ({}) and global_batch ({}) must be positive, and micro_batch ({}) must not be negative",
        options.samples, options.global_batch, options.micro_batch));
  }
  // The micro-batch is capped at a rank's part of the global batch, or a remedy that halves it might change nothing.
  const std::int64_t local_batch = (options.global_batch + worker.data_ranks() - 1) / worker.data_ranks();
  const std::int64_t wanted = options.micro_batch == 0 ? local_batch : std::min(options.micro_batch, local_batch);
  SizeOptions knob{.floor = std::min(options.micro_batch_floor, wanted), .changes_results = options.changes_results};
  if (!options.adapt_micro_batch) {
    // The knob is still declared, since it tells the supervisor that the global batch is kept on fewer ranks too.
    knob.floor = wanted;
    if (knob.changes_results.empty()) knob.changes_results = "the Sampler's micro-batch is meant to stay as it is";
  }
  wanted_micro_batch_ = wanted;
  options_.micro_batch_floor = knob.floor;
  options_.micro_batch = worker.join_sampler(wanted, knob);
}

std::int64_t Sampler::micro_batch() const {
  worker_->pin_micro_batch();
  return options_.micro_batch;
}

std::int64_t Sampler::skipped_until(std::int64_t step) const {
  return worker_->skipped_batches(last_step_.value_or(worker_->restored_step()), step) * options_.global_batch;
}

Batch Sampler::next() {
  const std::int64_t step = worker_->finished_step() + 1;
  position_ += skipped_until(step);
  last_step_ = step;
  options_.micro_batch = worker_->micro_batch_now(wanted_micro_batch_, options_.micro_batch_floor);
  worker_->epoch(epoch());
  Batch batch = supervisor::partition_batch(options_, position_, {worker_->data_rank(), worker_->data_ranks()});
  supervisor::trace_samples(position_ / options_.global_batch + 1, worker_->rank(), batch);
  position_ += options_.global_batch;

  std::vector<std::int64_t> samples;
  for (const MicroBatch& part : batch) samples.insert(samples.end(), part.samples.begin(), part.samples.end());
  worker_->describe_batch(samples, {});
  return batch;
}

Batch Sampler::peek(std::int64_t updates_ahead) const {
  if (updates_ahead < 0) throw std::invalid_argument(fmt::format("Sampler::peek(): {} is negative", updates_ahead));
  worker_->pin_micro_batch();
  const std::int64_t step = last_step_.value_or(worker_->restored_step()) + 1 + updates_ahead;
  const std::int64_t position = position_ + updates_ahead * options_.global_batch + skipped_until(step);
  return supervisor::partition_batch(options_, position, {worker_->data_rank(), worker_->data_ranks()});
}

void Sampler::save(StateWriter& out) const {
  worker_->on_sampler_saved();
  out.integer("position", position_, Scope::replicated);
  out.integer("samples", options_.samples, Scope::replicated);
  out.integer("seed", static_cast<std::int64_t>(options_.seed), Scope::replicated);
  out.integer("shuffle", options_.shuffle ? 1 : 0, Scope::replicated);
}

void Sampler::load(StateReader& in) {
  const auto expect = [&](const char* name, std::int64_t ours) {
    if (const std::int64_t saved = in.integer(name); saved != ours) {
      throw StateMismatch(fmt::format("the Sampler has {} = {}, but the checkpoint has {}", name, ours, saved));
    }
  };
  expect("samples", options_.samples);
  expect("seed", static_cast<std::int64_t>(options_.seed));
  expect("shuffle", options_.shuffle ? 1 : 0);
  position_ = in.integer("position");
}

}  // namespace supervise
