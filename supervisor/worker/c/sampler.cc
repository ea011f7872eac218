#include "supervise/sampler.h"

#include <memory>
#include <vector>

#include "supervisor/worker/c/border.h"

struct supervise_sampler {  // NOLINT(readability-identifier-naming)
  supervise::Sampler sampler;
  // What the last call has returned pointers into.
  supervise::Batch batch = {};
  std::vector<supervise_piece> pieces = {};

  void give(supervise::Batch next, const supervise_piece** first, size_t* count) {
    batch = std::move(next);
    pieces.clear();
    for (const auto& [samples, weight] : batch) pieces.push_back({samples.data(), samples.size(), weight});
    *first = pieces.data();
    *count = pieces.size();
  }
};

using namespace supervise::c;  // NOLINT(google-build-using-namespace)

supervise_status supervise_sampler_open(supervise_worker* worker, const char* name,
                                        const supervise_sampler_options* options, supervise_sampler** sampler) {
  return guarded([&] {
    const supervise::Sampler made(
        *worker, {options->samples, options->global_batch, options->micro_batch, options->seed, options->shuffle,
                  options->micro_batch_floor, options->adapt_micro_batch, text_or_empty(options->changes_results)});
    auto held = std::make_unique<supervise_sampler>(supervise_sampler{made});
    worker->track(text_or_empty(name), held->sampler);
    *sampler = held.release();
  });
}

supervise_status supervise_sampler_copy(const supervise_sampler* sampler, supervise_sampler** copy) {
  return guarded([&] { *copy = new supervise_sampler{sampler->sampler}; });
}

void supervise_sampler_close(supervise_sampler* sampler) { delete sampler; }

supervise_status supervise_sampler_next(supervise_sampler* sampler, const supervise_piece** pieces, size_t* count) {
  return guarded([&] { sampler->give(sampler->sampler.next(), pieces, count); });
}

supervise_status supervise_sampler_peek(supervise_sampler* sampler, int64_t updates_ahead,
                                        const supervise_piece** pieces, size_t* count) {
  return guarded([&] { sampler->give(sampler->sampler.peek(updates_ahead), pieces, count); });
}

int64_t supervise_sampler_position(const supervise_sampler* sampler) { return sampler->sampler.position(); }
int64_t supervise_sampler_epoch(const supervise_sampler* sampler) { return sampler->sampler.epoch(); }
int64_t supervise_sampler_micro_batch(const supervise_sampler* sampler) { return sampler->sampler.micro_batch(); }
