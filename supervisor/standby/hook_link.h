// What the supervisor and the hook say to each other. A message is a verb and its fields.
//
//   from a rank     hello ARGUMENTS                 the hook works here, and the script has so many arguments
//                   import MODULE DETAILS...        the script imports a library
//                   busy                            that import is still going on
//   to a standby    begin NAMES...                  the variables whose values for the next attempt are not known yet
//                   import MODULE DETAILS...
//                   ready                           there is nothing more to import for now
//                   fork                            a second packet has the spare's socket, output and errors
//                   adopted                         to that spare, once it is known: it may have a session of its own
//                   release COUNT ARGUMENTS... CHANGES...
//   from a standby  next                            it has done `begin`, `import` or `adopted`
//                   forked PID                      or 0, if it cannot be forked safely
//                   unfit MODULE WHY MODULES...     that cannot be imported ahead of time, but what it imported may be
//                   cold WHY                        on release, it has started the interpreter again
//
// A change is NAME=VALUE, or NAME to remove the variable.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "supervisor/async/event_loop.h"
#include "supervisor/protocol/channel.h"

namespace supervise::supervisor {

using Fields = std::vector<std::string>;

/// The supervisor's end of the connection to one process's hook.
class HookLink {
 public:
  /// It gets at least the verb, and may destroy the link.
  using Handler = std::function<void(const Fields&)>;

  /// Throws std::system_error.
  HookLink(EventLoop& events, Handler handler);
  HookLink(const HookLink&) = delete;
  HookLink& operator=(const HookLink&) = delete;

  /// The socket that the process inherits. It is valid until close_far_end(), which follows the process's start.
  [[nodiscard]] int far_end() const { return far_end_->fd(); }
  void close_far_end() { far_end_.reset(); }

  void report_to(Handler handler) { handler_ = std::move(handler); }
  /// Returns false if the process is gone, or the message too long.
  bool send(const Fields& message, const Files& files = {}) const;
  /// Handles the next message, if one has arrived.
  bool receive();

 private:
  HookLink(EventLoop& events, std::pair<Channel, Channel> ends, Handler handler);

  Channel channel_;
  std::optional<Channel> far_end_;
  Handler handler_;
  EventLoop::Subscription readable_;
};

}  // namespace supervise::supervisor
