#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "supervisor/agent/agent.h"
#include "supervisor/launch/network/node_link.h"
#include "supervisor/protocol/cluster_messages.h"

namespace supervise::supervisor {

/// A follower's connection to the head node. Until the run begins, it tries again and again, since the nodes start in
/// any order. After that, a broken connection is the end.
class Uplink {
 public:
  struct Handlers {
    std::function<void(const ToFollower&)> on_message;
    std::function<void(const Error&, int exit_code)> on_failed;  ///< To join. Nothing is called after it.
    std::function<void(const std::string& what)> on_lost;        ///< Node 0, once the run has begun. Likewise.
    std::function<void(Descriptor listener)> on_vacant;  ///< This node has taken the head node's port. Likewise.
  };

  Uplink(Agent& agent, const Options& options, std::filesystem::path run_dir, Handlers handlers);

  /// Does nothing unless the run has begun, and node 0 is in touch.
  void send(const Report& report);
  void hang_up() { link_.reset(); }

  [[nodiscard]] bool in_run() const { return master_host_ && link_; }

 private:
  void call();
  void on_connected(Descriptor socket, const std::string& secret);
  void on_message(const std::string& text);
  void on_end(NodeLink::End why);
  void try_again(const std::string& obstacle);
  void fail(const Error& error, int exit_code);

  Agent& agent_;
  const Options& options_;
  const std::filesystem::path run_dir_;
  const Handlers handlers_;
  Time deadline_;
  Time complain_at_;
  Duration pause_;
  std::optional<Time> first_wrong_secret_;
  /// What kept this node out while node 0 answered. It says more than the refused connections after node 0 has left.
  std::optional<std::string> obstacle_within_reach_;
  bool admitted_ = false;
  bool may_lead_;                           ///< No node number was given, and no head node has ever admitted this one.
  std::optional<std::string> master_host_;  ///< Once the run has begun.
  std::optional<NodeLink> link_;
  EventLoop::Subscription retry_;
};

}  // namespace supervise::supervisor
