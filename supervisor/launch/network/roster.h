#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "supervise/error.h"
#include "supervise/options.h"
#include "supervisor/launch/network/node_link.h"
#include "supervisor/protocol/cluster_messages.h"

namespace supervise::supervisor {

/// The head node's connections to the other nodes. It gathers them before the run begins, and goes on listening: an
/// elastic run admits more nodes, and any other tells one that comes for the next run to wait rather than take the
/// port. Without -n it stops, since a launcher is likely to want the same port: the default is torchrun's.
class Roster {
 public:
  struct Handlers {
    std::function<void(const std::string&)> on_slow;  ///< Once, with who is awaited.
    std::function<void(const Error&)> on_timeout;
    std::function<void(const Membership&)> on_gathered;
    std::function<void(int node, Report)> on_report;  ///< Only after that, with Joined and Lost among them.
  };

  Roster(EventLoop& events, Descriptor listener, const Options& options, std::string secret, Handlers handlers);

  /// Does nothing for a node that is lost.
  void send(int node, const Order& order);
  /// Once the event loop has ended. It blocks for a few seconds at most.
  void dismiss(const to_follower::Leave& leave);

 private:
  struct Peer {
    std::optional<NodeLink> link;
    std::string address;
    std::optional<to_head::Join> joined;
  };
  using Position = std::list<Peer>::iterator;

  void accept();
  void on_message(Position peer, const std::string& text);
  void on_end(Position peer, NodeLink::End why);
  [[nodiscard]] std::optional<to_follower::Refused> objection(const to_head::Join& join) const;
  void complete();
  /// Gives the node its number if it has none, and tells it that the run has begun.
  Member enrol(Peer& peer);
  void remove(int node, int exit_code);
  void stop_listening();
  void check_deadline();
  [[nodiscard]] std::string missing() const;

  EventLoop& events_;
  const Options& options_;
  const int nodes_;
  const std::string secret_;
  const Handlers handlers_;
  const Time start_ = Clock::now();
  Time last_arrival_ = start_;
  bool said_slow_ = false;
  Descriptor listener_;
  std::list<Peer> strangers_;  ///< Oldest first.
  std::list<Peer> members_;
  /// Empty until the run has begun. A lost node stays, as null, until the coordinator has removed it.
  std::map<int, Peer*> by_node_;
  bool gathered_ = false;
  EventLoop::Subscription accepting_;
  EventLoop::Subscription gathering_;
};

}  // namespace supervise::supervisor
