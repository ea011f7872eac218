#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "supervisor/base/async/event_loop.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/heartbeat_page.h"
#include "supervisor/protocol/reports.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

/// The agent's end of the connections to one attempt's Workers. Only a process of our user that holds the
/// attempt's token can join; anything else is dropped.
class RankServer {
 public:
  struct Handlers {
    std::function<void(const report::Hello&)> on_hello;
    std::function<void(int rank, const FromRank&, const Files&)> on_message;
    std::function<void(int rank)> on_left;
    /// A connection, or the files of a message, may have been lost.
    std::function<void()> on_out_of_descriptors;
  };

  RankServer(EventLoop& events, Handlers handlers);

  [[nodiscard]] const std::string& address() const { return listener_.address(); }
  [[nodiscard]] const std::string& token() const { return token_; }

  /// Until this is called, Workers wait to be accepted.
  void start();
  /// Answers a Hello. After a Welcome, the connection is that rank's.
  void answer(std::int64_t connection, const ToRank& message);
  /// With no rank, it goes to all.
  void send(std::optional<int> rank, const ToRank& message, const Files& files) const;
  /// Handles what has arrived. A rank's last words must be heard before its death.
  void drain();
  [[nodiscard]] std::map<int, RankPulse> pulses() const;
  /// The same with the ranks' last batches, once they are gone.
  [[nodiscard]] std::map<int, RankPulse> last_pulses() const;
  /// The slots of the rank's step records, which outlive it here.
  [[nodiscard]] Files records_of(int rank) const;

 private:
  struct Connection {
    explicit Connection(Channel accepted) : channel(std::move(accepted)) {}

    Channel channel;
    EventLoop::Subscription readable;
    int claimed_rank = 0;
    bool welcomed = false;
    std::optional<HeartbeatPage> page;  ///< From its hello on.
    std::map<int, Files::value_type> records;
    bool has_left = false;
  };

  void accept();
  void read(std::int64_t number);
  /// When a rank dies, torchrun and its like send SIGTERM to the others. That is a failure, not a request to stop.
  [[nodiscard]] bool is_launchers_cleanup(const FromRank& message) const;
  void on_message(Connection& connection, const FromRank& message, const Files& files);
  void report_left(Connection& connection) const;
  /// Returns false for a stranger.
  bool greet(std::int64_t number, const FromRank& message, const Files& files);

  EventLoop& events_;
  Handlers handlers_;
  std::string token_ = random_hex(32);
  Listener listener_;
  EventLoop::Subscription accepting_;
  std::map<std::int64_t, Connection> connections_;
  std::int64_t last_number_ = 0;
  std::map<int, Connection*> ranks_;
};

}  // namespace supervise::supervisor
