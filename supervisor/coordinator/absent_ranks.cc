#include "supervisor/coordinator/absent_ranks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

namespace supervise::supervisor {
namespace {

std::string list_of(const std::vector<int>& ranks) {
  constexpr std::size_t max_named = 8;
  const auto named = std::span(ranks).first(std::min(ranks.size(), max_named));
  return fmt::format("rank{} {}{}", ranks.size() > 1 ? "s" : "", fmt::join(named, ", "),
                     ranks.size() > max_named ? fmt::format(" and {} more", ranks.size() - max_named) : "");
}

}  // namespace

std::optional<AbsentRanks> find_absent_ranks(const std::map<int, from_rank::Collectives>& answers, int ranks) {
  std::map<std::string, std::map<int, std::int64_t>> begun_by_group;
  for (const auto& [rank, answer] : answers) {
    for (const auto& [group, begun] : answer.begun) begun_by_group[group][rank] = begun;
  }
  std::set<int> waiting;
  std::map<int, std::string> missed;  // The collective that each rank has not reached.
  for (const auto& [group, begun] : begun_by_group) {
    const auto [leader, most] = *std::ranges::max_element(begun, {}, [](const auto& entry) { return entry.second; });
    if (std::ranges::all_of(begun, [most](const auto& entry) { return entry.second == most; })) continue;
    const auto& names = answers.at(leader).last;
    const bool is_named = names.contains(group) && !names.at(group).empty();
    const std::string what = fmt::format("collective {}{} of process group {}, where rank {} waits", most,
                                         is_named ? " (" + names.at(group) + ")" : "", group, leader);
    for (const auto& [rank, count] : begun) {
      if (count == most) waiting.insert(rank);
      if (count < most) missed.emplace(rank, what);
    }
  }
  std::erase_if(missed, [&](const auto& entry) { return waiting.contains(entry.first); });

  AbsentRanks absent;
  for (int rank = 0; rank < ranks; ++rank) {
    if (missed.empty() ? !answers.contains(rank) : missed.contains(rank)) absent.ranks.push_back(rank);
  }
  if (absent.ranks.empty() || begun_by_group.empty()) return std::nullopt;
  absent.evidence = list_of(absent.ranks) + (missed.empty() ? " did not say which collective it had reached"
                                                            : " did not arrive at " + missed.begin()->second);
  return absent;
}

}  // namespace supervise::supervisor
