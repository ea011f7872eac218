// What crosses the network between the head node and a follower: a handshake, and then orders and reports.
#pragma once

#include <boost/describe/class.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "supervisor/protocol/orders.h"
#include "supervisor/protocol/reports.h"

namespace supervise::supervisor {

/// All nodes must have the same. Raise it with any change to the orders and reports. Every release must understand
/// Join and Refused, so that it can say when they differ.
constexpr int cluster_version = 4;

namespace to_head {

/// The first message of a connection.
struct Join {
  static constexpr const char* kind = "join";
  int version = 0;
  std::string id;
  int nodes = 0;
  std::optional<int> node;
  std::optional<int> ranks;
  std::string host;
  std::optional<int> min_nodes = {};
  std::string address = {};  ///< Its --local-addr.
};
BOOST_DESCRIBE_STRUCT(Join, (), (version, id, nodes, node, ranks, host, min_nodes, address))

struct Deliver {
  static constexpr const char* kind = "report";
  Report report;
};
BOOST_DESCRIBE_STRUCT(Deliver, (), (report))

}  // namespace to_head

namespace to_follower {

/// The node may join, and now waits for the others.
struct Admitted {
  static constexpr const char* kind = "admitted";
};

struct Refused {
  static constexpr const char* kind = "refused";
  std::string reason;
  bool for_now = false;  ///< The next head node at this address may take it.
};
BOOST_DESCRIBE_STRUCT(Refused, (), (reason, for_now))

/// The run has begun, and the node is part of it.
struct Begin {
  static constexpr const char* kind = "begin";
  std::string host;  ///< The head node's.
};
BOOST_DESCRIBE_STRUCT(Begin, (), (host))

struct Deliver {
  static constexpr const char* kind = "order";
  Order order;
};
BOOST_DESCRIBE_STRUCT(Deliver, (), (order))

/// The run has ended, or goes on without this node.
struct Leave {
  static constexpr const char* kind = "leave";
  int exit_code = 0;
  std::optional<int> signal;
  std::string text;
  bool run_goes_on = false;
};
BOOST_DESCRIBE_STRUCT(Leave, (), (exit_code, signal, text, run_goes_on))

}  // namespace to_follower

using ToHead = std::variant<to_head::Join, to_head::Deliver>;
using ToFollower = std::variant<to_follower::Admitted, to_follower::Refused, to_follower::Begin, to_follower::Deliver,
                                to_follower::Leave>;

}  // namespace supervise::supervisor
