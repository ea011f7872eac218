#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/worker_messages.h"
#include "supervisor/worker/stop_signals.h"

namespace supervise::supervisor {

struct ReceivedMessage {
  ToRank message;
  Files files;
};

/// A rank's connection to the supervisor. Its thread listens while the rank trains, passes stop signals on, and ends
/// the process if the supervisor is gone. That is why next() needs no timeout.
class Mailbox {
 public:
  /// Sees each message first, on the mailbox's thread. Returns true if it has dealt with it.
  using Filter = std::function<bool(const ToRank&, const Files&)>;

  /// Throws Error.
  Mailbox(const std::string& address, Filter filter);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() { close(); }

  /// Returns once the filter will not be called again.
  void close();
  void send(const FromRank& message, const Files& files = {}) const;
  /// Waits for the next message. Throws a refusal as an Error.
  ReceivedMessage next();

 private:
  void listen();

  Channel channel_;
  Filter filter_;
  StopSignals signals_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<ReceivedMessage> received_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace supervise::supervisor
