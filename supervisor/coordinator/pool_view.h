#pragma once

#include <map>
#include <optional>
#include <set>

#include "supervisor/protocol/membership.h"
#include "supervisor/protocol/reports.h"

namespace supervise::supervisor {

/// The latest that each node has reported of one attempt's pool, and the sums of that over all nodes.
class PoolView {
 public:
  explicit PoolView(Membership members);

  void on_vitals(int node, const Vitals& vitals);
  /// Returns true once every node has been sampled since it last did.
  bool on_sample(int node, const PoolSample& sample);
  /// For a rank that failed by itself. The first such node is the one to suspect.
  void on_failed_rank(int node, policies::Ending ending);
  void on_ended(int node, const AttemptResult& result);
  /// The little that is known of the node's pool stands in for its result.
  void on_node_lost(int node);

  [[nodiscard]] const Membership& members() const { return members_; }
  [[nodiscard]] const Vitals& vitals() const { return vitals_; }
  /// Its memory figures are those of tightest_node().
  [[nodiscard]] const PoolSample& sample() const { return sample_; }
  /// The node with the least headroom.
  [[nodiscard]] int tightest_node() const { return tightest_node_; }
  /// Whether every node has reported that its processes are gone, or is lost.
  [[nodiscard]] bool all_ended() const { return std::ssize(results_) == members_.size(); }
  /// Once all have ended. The memory evidence is that of the node where memory is known to have run out, else that of
  /// the node to suspect.
  [[nodiscard]] AttemptResult take_result();

 private:
  void merge_samples();

  Membership members_;
  Vitals vitals_;
  std::map<int, std::vector<int>> observed_ranks_;  ///< By node.
  std::set<int> at_prompt_;
  std::map<int, PoolSample> samples_;
  std::set<int> sampled_;
  PoolSample sample_;
  int tightest_node_ = head_node;
  std::map<int, AttemptResult> results_;
  std::optional<int> first_lost_;
  std::optional<int> first_killed_;
  std::optional<int> first_failed_;
};

}  // namespace supervise::supervisor
