#pragma once

#include <optional>
#include <string>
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

struct NodeLoss {
  int node = 0;
  std::string how;    ///< Such as "closed its connection".
  bool died = false;  ///< Its supervisor is known to have ended, rather than only being out of reach.
};

/// How the ranks lie on the nodes.
class NodeMap {
 public:
  struct Member {
    int processes = 1;  ///< Its -n, or 1 without it.
    std::string host;
  };

  explicit NodeMap(std::vector<Member> members) : members_(std::move(members)) {}
  static NodeMap alone(std::optional<int> ranks) { return NodeMap({Member{ranks.value_or(1)}}); }

  [[nodiscard]] int nodes() const { return static_cast<int>(members_.size()); }
  /// As in "node 2 (gpu-17)".
  [[nodiscard]] std::string name(int node) const;
  /// Only then may a remedy change the number of ranks.
  [[nodiscard]] bool uniform() const;
  /// Every node's seat, when the `ranks` knob has this value.
  [[nodiscard]] std::vector<Seat> seats(std::optional<int> ranks) const;
  /// The node of a process that we started.
  [[nodiscard]] int node_of(int rank, std::optional<int> ranks) const;

 private:
  std::vector<Member> members_;
};

}  // namespace supervise::supervisor
