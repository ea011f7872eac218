#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/base/async/event_loop.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/heartbeat_page.h"
#include "supervisor/protocol/reports.h"

namespace supervise::supervisor {

/// The agent's end of the connections to one attempt's observed processes. Only a process of our user that holds the
/// attempt's token can join.
class ObserverServer {
 public:
  struct Handlers {
    std::function<void(const report::Observed&)> on_event;
    std::function<void(std::int64_t process, const from_observer::Described&)> on_described;
  };

  ObserverServer(EventLoop& events, std::string token, Handlers handlers);

  [[nodiscard]] const std::string& address() const { return listener_.address(); }
  /// Until this is called, processes wait to be accepted.
  void start();
  /// Lets a process go on that waits for an answer.
  void release(std::int64_t process) const;
  /// Handles what has arrived. A process's last words must be heard before its death.
  void drain();

  /// By rank, of the latest processes. One that has exited by itself has none.
  [[nodiscard]] std::map<int, RankPulse> pulses() const;
  /// The latest, oldest first.
  [[nodiscard]] const std::vector<from_observer::Saved>& saves() const { return saves_; }
  /// Adds the processes' uncaught exceptions to output that lacks them, as when a script redirects its errors.
  void add_tracebacks(policies::Evidence& evidence) const;

 private:
  struct Process {
    explicit Process(Channel accepted) : channel(std::move(accepted)) {}

    Channel channel;
    EventLoop::Subscription readable;
    from_observer::Hello hello;
    std::optional<HeartbeatPage> page;     ///< From its hello on.
    std::optional<std::string> traceback;  ///< From its Leaving on.
  };

  void accept();
  void read(std::int64_t number);
  /// Returns false for a stranger.
  bool greet(std::int64_t number, const FromObserver& message, const Files& files);
  void on_message(std::int64_t number, const FromObserver& message);

  EventLoop& events_;
  const std::string token_;
  const Handlers handlers_;
  Listener listener_;
  EventLoop::Subscription accepting_;
  std::map<std::int64_t, Process> processes_;
  std::int64_t last_number_ = 0;
  std::vector<from_observer::Saved> saves_;
};

}  // namespace supervise::supervisor
