// Worker::accumulate(), which needs only the Worker's public parts.
#include <algorithm>
#include <exception>

#include "supervise/worker.h"
#include "supervisor/base/system.h"

namespace supervise {
namespace {

/// Each piece has its samples' share of the weight.
Batch cut_into(const MicroBatch& whole, std::int64_t pieces) {
  const std::int64_t size = std::ssize(whole.samples);
  pieces = std::min(pieces, size);
  if (pieces <= 1) return {whole};
  Batch parts;
  for (std::int64_t i = 0; i < pieces; ++i) {
    const std::int64_t begin = size * i / pieces;
    const std::int64_t end = size * (i + 1) / pieces;
    parts.push_back({{whole.samples.begin() + begin, whole.samples.begin() + end},
                     whole.weight * static_cast<double>(end - begin) / static_cast<double>(size)});
  }
  return parts;
}

}  // namespace

double Worker::accumulate(const Batch& batch, const std::function<double(const MicroBatch&)>& pass,
                          const std::function<void()>& reset) {
  if (skips_batch()) return 0;
  Split split = first_split();
  Batch parts;
  std::int64_t largest = 1;
  for (const MicroBatch& whole : batch) {
    std::ranges::move(cut_into(whole, split.pieces), std::back_inserter(parts));
    largest = std::max(largest, std::ssize(whole.samples));
  }

  const supervisor::Time start = supervisor::Clock::now();
  std::optional<supervisor::Duration> lost;
  double sum = 0;
  for (auto part = parts.begin(); part != parts.end();) {
    const std::int64_t size = std::ssize(part->samples);
    try {
      describe_batch(part->samples, {});
      sum += pass(*part);
      ++part;
      continue;
    } catch (const std::exception& error) {
      if (size < 2 || !may_retry(error.what(), size / 2)) throw;
    }
    // A backward pass that fails has added some of its gradients, so all passes are done again.
    reset();
    const Batch halves = cut_into(*part, 2);
    parts.insert(parts.erase(part), halves.begin(), halves.end());
    split.pieces = std::max(split.pieces, 2 * ((largest + size - 1) / size));
    lost = supervisor::Clock::now() - start;
    part = parts.begin();
    sum = 0;
  }
  if (lost) rescued(split, *lost);
  return sum;
}

}  // namespace supervise
