#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "supervisor/launch/network/agent.h"
#include "supervisor/launch/network/uplink.h"
#include "supervisor/agent/node.h"
#include "supervisor/launch/scheduler/scheduler.h"

namespace supervise::supervisor {

/// The supervisor of any node but node 0. It does what node 0 says, and decides only how to leave if that is lost.
class Follower {
 public:
  /// Throws Error.
  explicit Follower(const Node::Program& program);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower() { node_.background().finish(); }

  /// Returns the exit code.
  int run();

 private:
  void on_order(const Order& order);
  void on_report(const Report& report);
  void start(order::Start order);
  void abandon(const Error& error, int code);
  void leave(int code, Duration grace = {});

  const Node::Program program_;
  const std::filesystem::path run_dir_;
  const std::string marker_prefix_;
  Node node_;
  Scheduler scheduler_;
  Agent agent_;
  Uplink uplink_;
  std::vector<std::string> masters_command_;
  Outcome outcome_;
  bool leaving_ = false;
};

}  // namespace supervise::supervisor
