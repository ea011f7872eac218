#include "supervisor/worker/partition.h"

#include <algorithm>
#include <bit>

namespace supervise::supervisor {
namespace {

/// One step of SplitMix64.
std::uint64_t mix(std::uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// A Feistel network, applied until it lands below `size`. It needs no table, so a data set may be of any size.
std::uint64_t permute(std::uint64_t index, std::uint64_t size, std::uint64_t key) {
  constexpr std::uint64_t rounds = 8;
  // Halves of fewer than four bits mix badly.
  const int half = std::max(4, (static_cast<int>(std::bit_width(size - 1)) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  do {
    std::uint64_t left = index >> half;
    std::uint64_t right = index & mask;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      left = std::exchange(right, left ^ (mix(mix(key + round) ^ right) & mask));
    }
    index = left << half | right;
  } while (index >= size);
  return index;
}

/// Where part `index` begins when `count` things are cut into `parts`, the larger parts first.
std::int64_t cut(std::int64_t count, std::int64_t parts, std::int64_t index) {
  return index * (count / parts) + std::min(index, count % parts);
}

}  // namespace

std::int64_t sample_at(const SamplerOptions& options, std::int64_t position) {
  if (!options.shuffle) return position % options.samples;
  const auto size = static_cast<std::uint64_t>(options.samples);
  const auto at = static_cast<std::uint64_t>(position);
  return static_cast<std::int64_t>(permute(at % size, size, mix(mix(options.seed) + at / size)));
}

Batch partition_batch(const SamplerOptions& options, std::int64_t position, checkpoint::Place place) {
  const std::int64_t begin = cut(options.global_batch, place.ranks, place.rank);
  const std::int64_t local_batch = cut(options.global_batch, place.ranks, place.rank + 1) - begin;
  const std::int64_t max_local_batch = cut(options.global_batch, place.ranks, 1);
  const std::int64_t parts = (max_local_batch + options.micro_batch - 1) / options.micro_batch;

  Batch batch(static_cast<std::size_t>(parts));
  for (std::int64_t index = 0; MicroBatch& part : batch) {
    for (std::int64_t i = cut(local_batch, parts, index); i < cut(local_batch, parts, index + 1); ++i) {
      part.samples.push_back(sample_at(options, position + begin + i));
    }
    part.weight = static_cast<double>(part.samples.size()) * place.ranks / static_cast<double>(options.global_batch);
    if (part.samples.empty()) part.samples.push_back(sample_at(options, position));
    ++index;
  }
  return batch;
}

}  // namespace supervise::supervisor
