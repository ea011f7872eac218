#pragma once

#include <boost/describe/class.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervise/options.h"

namespace supervise::supervisor {

/// The node that owns the run directory and runs the coordinator.
constexpr int head_node = 0;

/// What the user calls a member of the run.
constexpr const char* member_noun(bool is_task) { return is_task ? "task" : "node"; }
inline const char* member_noun(const Cluster& cluster) { return member_noun(cluster.task.has_value()); }

/// One node of an attempt. It is journalled.
struct Member {
  int node = 0;  ///< Stays the same for as long as the node's supervisor lives.
  std::string host;
  int processes = 1;         ///< Its -n, or 1 without it.
  std::string address = {};  ///< Where other nodes reach it. It is not journalled.
  bool is_task = false;      ///< It is one of several Slurm tasks on a machine, and is called so. Not journalled.

  void fields(auto& field) {
    field("node", node);
    field("host", host);
    field("processes", processes);
  }
};

/// The ranks that one node runs in an attempt. Without -n each node starts one process, which counts as a rank here.
struct NodeAssignment {
  int index = 0;  ///< Its place among the attempt's nodes: torchrun's GROUP_RANK.
  int nodes = 1;
  int first_rank = 0;
  int processes = 1;
  int world_size = 1;
};
BOOST_DESCRIBE_STRUCT(NodeAssignment, (), (index, nodes, first_rank, processes, world_size))

/// The nodes that take part in an attempt, and the ranks of each. A single machine is a membership of one.
class Membership {
 public:
  /// Ranks are numbered in the order of the nodes' numbers, so the head node comes first.
  explicit Membership(std::vector<Member> members);

  [[nodiscard]] const std::vector<Member>& members() const { return members_; }
  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int world_size() const { return assignment(head_node).world_size; }
  [[nodiscard]] const NodeAssignment& assignment(int node) const { return assignments_.at(node); }
  [[nodiscard]] bool contains(int node) const { return assignments_.contains(node); }
  [[nodiscard]] const Member& member(int node) const;
  /// As in "node 2 (gpu-17)", or "task 2 (gpu-17)".
  [[nodiscard]] std::string name(int node) const;
  /// A phrase such as " on node 2 (gpu-17)", to add to a message. It is empty where there is only one node.
  [[nodiscard]] std::string mention(const std::string& prefix, int node) const;

  /// Whether all nodes have the same number of ranks. Only then may a remedy change that number.
  [[nodiscard]] bool uniform() const;
  /// The same nodes, when the `ranks` knob has this value.
  [[nodiscard]] Membership with_ranks(std::optional<int> ranks) const;

 private:
  std::vector<Member> members_;
  std::map<int, NodeAssignment> assignments_;  ///< By node.
};

}  // namespace supervise::supervisor
