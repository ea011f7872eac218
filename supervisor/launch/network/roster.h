#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "supervise/error.h"
#include "supervise/options.h"
#include "supervisor/launch/network/node_link.h"
#include "supervisor/protocol/cluster_messages.h"

namespace supervise::supervisor {

/// The head node's connections to the other nodes. It gathers them once: a node that is lost later is not replaced. It
/// goes on listening, so that a node that comes for the next run is told to wait rather than taking the port. Without
/// -n it does not, since a launcher is likely to want the same port: the default is torchrun's.
class Roster {
 public:
  struct Handlers {
    std::function<void(const std::string&)> on_slow;  ///< Once, with who is awaited.
    std::function<void(const Error&)> on_timeout;
    std::function<void(const Membership&)> on_gathered;
    std::function<void(int node, Report)> on_report;  ///< Only after that. A broken connection is reported as Lost.
  };

  Roster(EventLoop& events, Descriptor listener, const Options& options, std::string secret, Handlers handlers);

  /// Does nothing for a node that is lost.
  void send(int node, const Order& order);
  /// Once the event loop has ended. It blocks for a few seconds at most.
  void dismiss(const to_follower::Leave& leave);

 private:
  struct Peer {
    std::optional<NodeLink> link;
    std::optional<to_head::Join> joined;
  };
  using Position = std::list<Peer>::iterator;

  void accept();
  void on_message(Position peer, const std::string& text);
  void on_end(Position peer, NodeLink::End why);
  [[nodiscard]] std::optional<to_follower::Refused> objection(const to_head::Join& join) const;
  void complete();
  void stop_listening();
  void check_deadline();
  [[nodiscard]] std::string missing() const;

  EventLoop& events_;
  const Options& options_;
  const int nodes_;
  const std::string secret_;
  const Handlers handlers_;
  const Time start_ = Clock::now();
  bool said_slow_ = false;
  Descriptor listener_;
  std::list<Peer> strangers_;  ///< Oldest first.
  std::list<Peer> members_;
  std::vector<NodeLink*> by_node_;  ///< Empty until all have joined.
  EventLoop::Subscription accepting_;
  EventLoop::Subscription gathering_;
};

}  // namespace supervise::supervisor
