#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "supervisor/base/async/event_loop.h"
#include "supervisor/coordinator/commands.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/heartbeat_page.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

/// The supervisor's end of the connections to one attempt's Workers. Only a process of our user that holds the
/// attempt's token can join; anything else is dropped.
class RankServer {
 public:
  struct Handlers {
    std::function<void(const from_rank::Hello&, const PoolEvents::Reply&)> on_hello;
    std::function<void(int rank, const FromRank&, const Files&)> on_message;
    std::function<void(int rank)> on_left;
    /// A connection, or the files of a message, may have been lost.
    std::function<void()> on_out_of_descriptors;
  };

  RankServer(EventLoop& events, Handlers handlers);

  [[nodiscard]] const std::string& address() const { return listener_.address(); }
  [[nodiscard]] const std::string& token() const { return token_; }

  void send(int rank, const ToRank& message, const Files& files) const;
  /// Handles what has arrived. A rank's last words must be heard before its death.
  void drain();
  [[nodiscard]] std::map<int, RankPulse> pulses() const;

 private:
  struct Connection {
    explicit Connection(Channel accepted) : channel(std::move(accepted)) {}

    Channel channel;
    EventLoop::Subscription readable;
    std::optional<int> rank;
    std::optional<HeartbeatPage> page;  ///< From its hello on.
    std::shared_ptr<void> alive = std::make_shared<char>();
  };
  using Position = std::list<Connection>::iterator;

  void accept();
  void read(Position connection);
  /// When a rank dies, torchrun and its like send SIGTERM to the others. That is a failure, not a request to stop.
  [[nodiscard]] bool is_launchers_cleanup(const FromRank& message) const;
  /// Returns false for a stranger.
  bool greet(Connection& connection, const FromRank& message, const Files& files);

  EventLoop& events_;
  Handlers handlers_;
  std::string token_ = random_hex(32);
  Listener listener_;
  EventLoop::Subscription accepting_;
  std::list<Connection> connections_;
  std::map<int, Connection*> ranks_;
};

}  // namespace supervise::supervisor
