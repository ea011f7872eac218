#include <new>
#include <span>

#include "supervisor/worker/c/border.h"

using namespace supervise::c;  // NOLINT(google-build-using-namespace)

namespace {

std::optional<std::string_view> optional_text(const char* text) {
  return text == nullptr ? std::nullopt : std::optional<std::string_view>(text);
}

}  // namespace

supervise_status supervise_accumulate(supervise_worker* worker, const supervise_piece* pieces, size_t count,
                                      supervise_pass pass, supervise_action reset, void* context, double* sum) {
  const auto run = [&](const supervise::MicroBatch& part) {
    const supervise_piece piece{part.samples.data(), part.samples.size(), part.weight};
    double result = 0;
    bool refused = false;
    bool ok = false;
    pass(context, &piece, &result, &refused, &ok);
    if (refused) throw std::bad_alloc();
    if (!ok) throw CallbackFailed();
    return result;
  };
  return guarded([&] {
    supervise::Batch batch;
    for (const auto& [samples, size, weight] : std::span(pieces, count))
      batch.push_back({{samples, samples + size}, weight});
    *sum = worker->accumulate(batch, run, [&] { call_back(reset, context); });
  });
}

supervise_status supervise_describe_batch(supervise_worker* worker, const int64_t* samples, size_t size,
                                          const char* shapes, int64_t count) {
  return guarded([&] { worker->describe_batch({samples, size}, text_or_empty(shapes), count); });
}

supervise_status supervise_skips_batch(supervise_worker* worker, bool* skips) {
  return guarded([&] { *skips = worker->skips_batch(); });
}

supervise_status supervise_first_split(supervise_worker* worker, int64_t* pieces, bool* recomputed) {
  return guarded([&] {
    const supervise::Split split = worker->first_split();
    *pieces = split.pieces;
    *recomputed = split.recomputed;
  });
}

supervise_status supervise_may_retry(supervise_worker* worker, const char* message, int64_t samples,
                                     const char* changes_results, bool* may) {
  return guarded([&] { *may = worker->may_retry(text_or_empty(message), samples, optional_text(changes_results)); });
}

supervise_status supervise_rescued(supervise_worker* worker, int64_t pieces, bool recomputed, double seconds_lost,
                                   const char* changes_results) {
  return guarded([&] {
    worker->rescued({pieces, recomputed}, std::chrono::duration<double>(seconds_lost), optional_text(changes_results));
  });
}
