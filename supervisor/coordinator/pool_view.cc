#include "supervisor/coordinator/pool_view.h"

#include <algorithm>
#include <csignal>
#include <iterator>

namespace supervise::supervisor {

PoolView::PoolView(Membership members) : members_(std::move(members)) {
  vitals_.output.resize(static_cast<std::size_t>(members_.world_size()));
}

void PoolView::on_vitals(int node, const Vitals& vitals) {
  for (const auto& [rank, pulse] : vitals.pulses) vitals_.pulses[rank] = pulse;
  // An observed process has no pulse once it has left.
  for (const int rank : std::exchange(observed_ranks_[node], {})) vitals_.observed.erase(rank);
  for (const auto& [rank, pulse] : vitals.observed) {
    vitals_.observed[rank] = pulse;
    observed_ranks_[node].push_back(rank);
  }
  const NodeAssignment& assignment = members_.assignment(node);
  if (std::ssize(vitals.output) == assignment.processes)
    std::ranges::copy(vitals.output, vitals_.output.begin() + assignment.first_rank);
  at_prompt_.erase(node);
  if (vitals.at_prompt) at_prompt_.insert(node);
  vitals_.at_prompt = !at_prompt_.empty();
}

bool PoolView::on_sample(int node, const PoolSample& sample) {
  samples_[node] = sample;
  sampled_.insert(node);
  if (std::ssize(sampled_) + std::ssize(results_) < members_.size()) return false;
  sampled_.clear();
  merge_samples();
  return true;
}

void PoolView::merge_samples() {
  const auto headroom = [](const auto& entry) { return entry.second.headroom.value_or(INT64_MAX); };
  tightest_node_ = std::ranges::min_element(samples_, {}, headroom)->first;
  sample_ = samples_.at(tightest_node_);
  sample_.cpu_ticks = 0;
  sample_.by_rank.assign(vitals_.output.size(), 0);
  for (const auto& [node, one] : samples_) {
    sample_.cpu_ticks += one.cpu_ticks;
    sample_.debugged |= one.debugged;
    if (one.gpu && (!sample_.gpu || one.gpu->free() < sample_.gpu->free())) sample_.gpu = one.gpu;
    if (one.frozen_rank) sample_.frozen_rank = one.frozen_rank;
    const NodeAssignment& assignment = members_.assignment(node);
    if (std::ssize(one.by_rank) == assignment.processes)
      std::ranges::copy(one.by_rank, sample_.by_rank.begin() + assignment.first_rank);
  }
}

void PoolView::on_failed_rank(int node, policies::Ending ending) {
  first_failed_ = first_failed_.value_or(node);
  if (ending.signal == SIGKILL) first_killed_ = first_killed_.value_or(node);
}

void PoolView::on_ended(int node, const AttemptResult& result) { results_.try_emplace(node, result); }

void PoolView::on_node_lost(int node) {
  if (results_.contains(node)) return;
  first_lost_ = first_lost_.value_or(node);
  policies::Evidence& evidence = results_[node].evidence;
  evidence.memory = {.history = {{.bytes = samples_[node].memory}}, .limit = samples_[node].limit};
  const NodeAssignment& assignment = members_.assignment(node);
  for (int local = 0; local < assignment.processes; ++local)
    evidence.ranks.push_back({.rank = assignment.first_rank + local});
}

AttemptResult PoolView::take_result() {
  const auto has_finding = [](const auto& entry) { return entry.second.evidence.finding.has_value(); };
  const auto had_oom_kill = [](const auto& entry) { return entry.second.evidence.memory.cgroup_oom_kills > 0; };
  auto culprit = std::ranges::find_if(results_, has_finding);
  if (culprit == results_.end()) culprit = std::ranges::find_if(results_, had_oom_kill);
  if (culprit == results_.end())
    culprit = results_.find(first_lost_.value_or(first_killed_.value_or(first_failed_.value_or(head_node))));

  const AttemptResult& head = results_.at(head_node);
  const policies::Evidence& blamed = culprit->second.evidence;
  AttemptResult all{
      {.memory = blamed.memory, .finding = blamed.finding, .nodes = members_.size()}, head.lasted, head.wrapped};
  for (auto& [node, one] : results_) {
    for (policies::RankEvidence& rank : one.evidence.ranks) rank.node = node;
    std::ranges::move(one.evidence.ranks, std::back_inserter(all.evidence.ranks));
    std::ranges::move(one.evidence.descendants, std::back_inserter(all.evidence.descendants));
    if (!all.survivor) all.survivor = one.survivor;
  }
  return all;
}

}  // namespace supervise::supervisor
