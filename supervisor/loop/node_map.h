#pragma once

#include <optional>
#include <vector>

namespace supervise::supervisor {

/// One node's part of an attempt. Without -n each node starts one process, which has the node's number.
struct Seat {
  int node = 0;
  int nodes = 1;
  int first = 0;      ///< The rank of its first process.
  int processes = 1;  ///< On this node.
  int world = 1;      ///< On all nodes.

  void fields(auto& field) {
    field("node", node);
    field("nodes", nodes);
    field("first", first);
    field("processes", processes);
    field("world", world);
  }
};

/// How the ranks lie on the nodes.
class NodeMap {
 public:
  /// `given` is each node's -n, or 1 without it.
  explicit NodeMap(std::vector<int> given) : given_(std::move(given)) {}

  [[nodiscard]] int nodes() const { return static_cast<int>(given_.size()); }
  /// Only then may a remedy change the number of ranks.
  [[nodiscard]] bool uniform() const;
  /// Every node's seat, when the `ranks` knob has this value.
  [[nodiscard]] std::vector<Seat> seats(std::optional<int> ranks) const;

 private:
  std::vector<int> given_;
};

}  // namespace supervise::supervisor
