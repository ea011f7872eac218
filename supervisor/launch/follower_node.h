#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "supervisor/agent/agent.h"
#include "supervisor/launch/network/uplink.h"
#include "supervisor/launch/scheduler/scheduler.h"

namespace supervise::supervisor {

/// The supervisor of any node but the head node. It connects its Agent to the head node, and decides only how to leave
/// if that is lost.
class FollowerNode {
 public:
  /// Throws Error.
  explicit FollowerNode(const Agent::Program& program);
  FollowerNode(const FollowerNode&) = delete;
  FollowerNode& operator=(const FollowerNode&) = delete;
  ~FollowerNode() { agent_.background().finish(); }

  /// Returns the exit code. But if the head node's port on this machine falls vacant before the node has been admitted,
  /// it returns a listener on that port: the node is to be the head node after all.
  std::variant<int, Descriptor> run();

 private:
  void on_message(const ToFollower& message);
  void obey(Order order);
  void on_report(const Report& report);
  void abandon(const Error& error, int code);
  void leave(int code, Duration grace = {});

  const Agent::Program program_;
  const std::filesystem::path run_dir_;
  const std::string marker_prefix_;
  Agent agent_;
  Scheduler scheduler_;
  Uplink uplink_;
  Descriptor vacant_port_;
  Outcome outcome_;
  bool pool_signalled_ = false;
  bool leaving_ = false;
  bool run_goes_on_ = false;  ///< Without this node.
};

}  // namespace supervise::supervisor
