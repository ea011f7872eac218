// LibTorch's threaded data loader, fed by a Sampler so that it resumes exactly. It is header-only, as torch.h is.
//
//   supervise::TorchLoader loader(worker, sampler, dataset.map(Stack<>()), DataLoaderOptions().workers(4));
//   worker.track("data", sampler);
//   ...
//   for (auto& [batch, weight] : loader.next()) (mean_loss(batch.data, batch.target) * weight).backward();
#pragma once

#include <torch/data/dataloader.h>
#include <torch/data/samplers/sequential.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "supervise/sampler.h"
#include "supervise/worker.h"

namespace supervise {
namespace detail {

/// What torch::data::make_data_loader() takes as its sampler: the micro-batches that a Sampler will give, without end.
class ReadAhead {
 public:
  using BatchRequestType = std::vector<std::size_t>;
  /// An optional, but not the standard one in older versions.
  using Request = decltype(std::declval<torch::data::samplers::SequentialSampler&>().next(0));

  explicit ReadAhead(const Sampler& sampler) : sampler_(&sampler), start_(sampler) {}

  /// The loader calls this when it begins to read, which is after restore().
  void reset() { start_ = *sampler_; }

  Request next(std::size_t /*batch_size*/) {
    if (part_ == update_.size()) {
      update_ = start_.peek(updates_++);
      part_ = 0;
    }
    const std::vector<std::int64_t>& samples = update_[part_++].samples;
    return BatchRequestType(samples.begin(), samples.end());
  }

 private:
  const Sampler* sampler_;
  Sampler start_;
  std::int64_t updates_ = 0;
  Batch update_;
  std::size_t part_ = 0;
};

}  // namespace detail

/// However far its threads have read ahead, the Sampler's position is that of the updates taken. The threads share
/// LibTorch's default generator with training, so a data set that draws from it is not reproducible, resumed or not.
template <typename Dataset>
class TorchLoader {
  static_assert(!Dataset::is_stateful, "a stateful data set chooses its own samples, so a Sampler cannot resume it");

 public:
  struct Part {
    typename Dataset::BatchType batch;
    double weight;  ///< As in MicroBatch.
  };

  /// Create it before restore(), since it offers the number of workers as a knob. The Sampler must outlive it. Of the
  /// options, `batch_size`, `drop_last` and `enforce_ordering` are not used. Throws std::invalid_argument.
  TorchLoader(Worker& worker, Sampler& sampler, Dataset dataset, torch::data::DataLoaderOptions options = {})
      : sampler_(&sampler) {
    if (const auto size = dataset.size(); size && std::cmp_less(*size, sampler.samples())) {
      throw std::invalid_argument("the Sampler was made for " + std::to_string(sampler.samples()) +
                                  " samples, but the data set has only " + std::to_string(*size));
    }
    options.workers(static_cast<std::size_t>(worker.loader_workers(static_cast<std::int64_t>(options.workers()))));
    // With no thread to take them, the jobs that it queues ahead would be lost.
    if (options.workers() == 0) options.max_jobs(0);
    options.drop_last(false).enforce_ordering(true);
    loader_ = torch::data::make_data_loader(std::move(dataset), detail::ReadAhead(sampler), options);
  }

  /// Sampler::next(), loaded. Throws std::logic_error if anything else has moved the Sampler since the first call.
  std::vector<Part> next() {
    if (position_ && position_ != sampler_->position()) {
      throw std::logic_error("TorchLoader::next(): call it only after restore(), and in place of Sampler::next()");
    }
    // If loading throws, the batches that were read ahead no longer match, and so this stays a position of none.
    position_ = -1;
    std::vector<Part> parts;
    for (const MicroBatch& part : sampler_->peek(0)) {
      batches_ ? ++*batches_ : batches_.emplace(loader_->begin());
      parts.push_back({std::move(**batches_), part.weight});
    }
    sampler_->next();
    position_ = sampler_->position();
    return parts;
  }

 private:
  Sampler* sampler_;
  std::optional<std::int64_t> position_;
  std::unique_ptr<torch::data::StatelessDataLoader<Dataset, detail::ReadAhead>> loader_;
  std::optional<torch::data::Iterator<typename Dataset::BatchType>> batches_;
};

}  // namespace supervise
