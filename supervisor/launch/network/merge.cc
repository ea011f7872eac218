#include "supervisor/launch/network/merge.h"

#include <algorithm>
#include <iterator>

namespace supervise::supervisor {

PoolSample merge_samples(const std::vector<PoolSample>& samples, const std::vector<Seat>& seats) {
  PoolSample all =
      std::ranges::min(samples, {}, [](const PoolSample& one) { return one.headroom.value_or(INT64_MAX); });
  all.cpu_ticks = 0;
  all.by_rank.clear();
  for (std::size_t node = 0; node < samples.size(); ++node) {
    const PoolSample& one = samples[node];
    all.cpu_ticks += one.cpu_ticks;
    all.debugged |= one.debugged;
    if (one.frozen_rank) all.frozen_rank = one.frozen_rank;
    all.by_rank.insert(all.by_rank.end(), one.by_rank.begin(), one.by_rank.end());
    all.by_rank.resize(static_cast<std::size_t>(seats[node].first) + static_cast<std::size_t>(seats[node].processes));
  }
  return all;
}

Remains merge_remains(std::vector<Remains> remains, int suspect) {
  auto culprit = std::ranges::find_if(remains, [](const Remains& one) { return one.evidence.finding.has_value(); });
  if (culprit == remains.end()) {
    culprit =
        std::ranges::find_if(remains, [](const Remains& one) { return one.evidence.memory.cgroup_oom_kills > 0; });
  }
  if (culprit == remains.end()) culprit = remains.begin() + suspect;
  policies::Evidence evidence{.memory = culprit->evidence.memory, .finding = culprit->evidence.finding};
  Remains& all = remains.front();
  for (Remains& one : remains) {
    std::ranges::move(one.evidence.ranks, std::back_inserter(evidence.ranks));
    std::ranges::move(one.evidence.descendants, std::back_inserter(evidence.descendants));
    if (!all.survivor) all.survivor = one.survivor;
  }
  all.evidence = std::move(evidence);
  return std::move(all);
}

Remains presumed_remains(const Seat& seat, const PoolSample& last_sample) {
  Remains remains;
  remains.evidence.memory = {.history = {{.bytes = last_sample.memory}}, .limit = last_sample.limit};
  for (int process = 0; process < seat.processes; ++process) {
    remains.evidence.ranks.push_back({.rank = seat.first + process});
  }
  return remains;
}

}  // namespace supervise::supervisor
