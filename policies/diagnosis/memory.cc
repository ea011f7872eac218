#include "policies/diagnosis/memory.h"

#include <algorithm>
#include <array>
#include <span>

#include "policies/diagnosis/device_figures.h"
#include "policies/diagnosis/text/size_phrase.h"

namespace supervise::policies {
namespace {

bool in_gather(const Clue& clue) {
  static const Pattern gather("gather|distributed_concat");
  const auto gathers = [](const Frame& frame) {
    static const Pattern indexing(R"(torch\.gather|\.gather\((-?\d|dim))");
    return gather.found_in(frame.function) || (gather.found_in(frame.source) && !indexing.found_in(frame.source));
  };
  return gather.found_in(clue.text) || (clue.stack && std::ranges::any_of(clue.stack->frames, gathers));
}

bool grows_steadily(std::span<const MemorySample> history) {
  // The history is cut into equal spans of time, and the lowest sample of each is compared, so that spikes do not
  // count. The first span is left out, since every program grows at first.
  constexpr std::size_t spans = 6;
  if (history.size() < 2 * spans) return false;
  const auto start = history.front().time;
  const auto length = history.back().time - start + Elapsed{1};
  std::array<std::optional<std::uint64_t>, spans> troughs;
  for (const auto& sample : history) {
    auto& trough = troughs[std::min<std::size_t>((sample.time - start) * spans / length, spans - 1)];
    trough = std::min(trough.value_or(sample.bytes), sample.bytes);
  }
  if (std::ranges::count(troughs, std::optional<std::uint64_t>{}) > 0 || troughs.back() <= troughs[1]) return false;
  const auto growth = *troughs.back() - *troughs[1];
  for (std::size_t i = 2; i < spans; ++i) {
    if (*troughs[i] < *troughs[i - 1] + growth / (3 * spans)) return false;
  }
  // The growth must also be what filled the memory, not a drift beneath a final spike.
  const auto peak = std::ranges::max(history, {}, &MemorySample::bytes).bytes;
  return growth >= peak / 10 && peak - *troughs.back() <= growth;
}

}  // namespace

MemoryFacts memory_facts(const Clue& clue) {
  static const SizePhrase requested(
      R"((?:allocate|allocating|allocation of|alloc of size|calloc|mmap|Requested ?:) +@)");
  static const SizePhrase used(R"(this process has @|@ already allocated|MPS allocated: @|anon-rss:@|\bUsed @)");
  static const SizePhrase limit(R"(total capac\w+ of @|@ total capacity|max allowed: @|Device limit *: @|\bof @ hbm)");
  if (!is_memory(clue.meaning.cause)) return {};
  const std::string message = clue.text + clue.continuation;
  const auto figures = DeviceFigures::read(message);
  return {.used = used.find(message),
          .limit = limit.find(message),
          .requested = requested.find(message),
          .in_gather = in_gather(clue),
          .fragmented = figures && figures->is_fragmented(),
          .crowded = figures && figures->is_crowded()};
}

bool shows_full_memory(std::string_view output) {
  static const Pattern reading(R"((?s).*\b(?:rss|ram|(?:host|system|cpu|cgroup|container)[ _]mem\w*)[ :=a-z]{1,12})"
                               R"(([\d.]+) ?(?:[MG]i?B?)? ?(?:/|of|\(?limit[:=]?) ?([\d.]+) ?[MG])");
  const auto found = reading.groups(output);
  if (found.empty()) return false;
  const double fraction = number_at(found[1]) / number_at(found[2]);
  return fraction >= full_fraction && fraction < 1.1;  // More than that means that the two have different units.
}

bool is_leak(const std::vector<MemorySample>& history) {
  if (grows_steadily(history)) return true;
  // Start-up may have taken much of a short attempt, so its later parts are tested alone too. Growth that is brief or
  // fast does not count there: that is how filling one large tensor looks.
  constexpr std::chrono::duration<double> min_duration{2};
  constexpr double max_bytes_per_second = 300e6;
  for (const int tenths : {3, 5, 7}) {
    if (history.empty()) break;
    const auto first = std::ranges::lower_bound(history, history.back().time * tenths / 10, {}, &MemorySample::time);
    const std::chrono::duration<double> length = history.back().time - first->time;
    const double growth = static_cast<double>(history.back().bytes) - static_cast<double>(first->bytes);
    if (length >= min_duration && growth <= max_bytes_per_second * length.count() &&
        grows_steadily({first, history.end()}))
      return true;
  }
  return false;
}

}  // namespace supervise::policies
