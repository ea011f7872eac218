#include "supervisor/agent/memory/growth_watch.h"

#include <algorithm>
#include <utility>

namespace supervise::supervisor {
namespace {

// A trainer's first few steps fill its caches, so fewer are no trend.
constexpr std::size_t highs_of_a_trend = 6;
// The memory limit is divided by these two.
constexpr std::int64_t min_rise_divisor = 200;
constexpr std::int64_t nearly_full_divisor = 16;
constexpr std::int64_t rises_of_warning = 8;
constexpr std::int64_t rises_to_save_in = 2;
constexpr std::uint64_t slot_bytes_a_second = 200 << 20;

}  // namespace

GrowthWatch::Outlook GrowthWatch::on_sample(const PoolSample& sample, std::uint64_t slots, std::int64_t step,
                                            Time now) {
  // Ranks fill and free slots in the background, which looks like growth until they have caught up.
  if (const std::uint64_t before = std::exchange(slots_, slots); before != slots) {
    slots_settled_ = now + std::chrono::seconds(2 + std::max(before, slots) / slot_bytes_a_second);
    highs_.clear();
    step_.reset();
  }
  if (now < slots_settled_) return Outlook::calm;
  if (!sample.limit || !sample.headroom) return Outlook::calm;
  const auto limit = static_cast<std::int64_t>(std::min<std::uint64_t>(*sample.limit, INT64_MAX));
  const auto held = static_cast<std::int64_t>(sample.memory - std::min(sample.memory, slots));
  least_ = step_ ? std::min(least_, held) : held;
  if (std::exchange(step_, step) == step) return Outlook::calm;
  const std::int64_t kept = std::exchange(least_, held);
  if (!highs_.empty() && kept < highs_.back() + limit / min_rise_divisor) return Outlook::calm;
  highs_.push_back(kept);
  if (highs_.size() > highs_of_a_trend) highs_.pop_front();
  if (highs_.size() < highs_of_a_trend) return Outlook::calm;

  std::int64_t rise = limit;
  for (std::size_t i = 1; i < highs_.size(); ++i) rise = std::min(rise, highs_[i] - highs_[i - 1]);
  const std::int64_t room = *sample.headroom + static_cast<std::int64_t>(slots);
  if (room < std::min(rises_to_save_in * rise, limit / nearly_full_divisor)) return Outlook::last_chance;
  return room / rises_of_warning < rise ? Outlook::nearing : Outlook::calm;
}

}  // namespace supervise::supervisor
