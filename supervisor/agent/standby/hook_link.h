// What the supervisor and the hook say to each other. A message is a verb and its fields.
//
//   from a rank     hello COUNT                     the hook works here, and the script has COUNT arguments
//                   import MODULE DETAILS...        the script imports a library
//                   busy                            that import is still going on
//   to a standby    begin NAMES...                  the next attempt's values of these variables are not known yet
//                   import MODULE DETAILS...        import this library, as the rank did
//                   ready                           there is nothing more to import for now
//                   fork                            fork a successor; a second packet has its socket, stdout and stderr
//                   adopted                         to a successor: its pid is known now, so it may start a session
//                   release COUNT ARGUMENTS... CHANGES...    become the rank, with these arguments and variables
//   from a standby  next                            it has carried out `begin`, `import` or `adopted`
//                   forked PID                      the successor's, or 0 if it cannot be forked safely
//                   unfit MODULE WHY MODULES...     MODULE cannot be imported early, but MODULES, which it uses, may be
//                   cold WHY                        its imports were stale on release, so it restarted the interpreter
//
// A change is NAME=VALUE, or NAME to remove the variable.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "supervisor/agent/processes/spawn.h"
#include "supervisor/base/async/event_loop.h"
#include "supervisor/protocol/channel.h"

namespace supervise::supervisor {

using Fields = std::vector<std::string>;

/// The supervisor's end of the connection to one process's hook.
class HookLink {
 public:
  /// Receives each message, which has at least a verb. A handler may destroy the link.
  using Handler = std::function<void(const Fields&)>;

  /// Throws std::system_error.
  HookLink(EventLoop& events, Handler handler);
  HookLink(const HookLink&) = delete;
  HookLink& operator=(const HookLink&) = delete;

  enum class Role { rank, standby };
  /// Makes the process's hook talk to this link. `own_package` is never imported ahead of time.
  [[nodiscard]] Spawn added_to(Spawn how, Role role, const std::string& own_package) const;
  /// The socket that the process inherits. It is valid until close_child_end(), which follows the process's start.
  [[nodiscard]] int child_end() const { return child_end_->fd(); }
  void close_child_end() { child_end_.reset(); }

  void report_to(Handler handler) { handler_ = std::move(handler); }
  /// Returns false if the process is gone, or the message too long.
  bool send(const Fields& message, const Files& files = {}) const;
  /// Handles the next message, if one has arrived.
  bool receive();

 private:
  HookLink(EventLoop& events, std::pair<Channel, Channel> ends, Handler handler);

  Channel channel_;
  std::optional<Channel> child_end_;
  Handler handler_;
  EventLoop::Subscription readable_;
};

}  // namespace supervise::supervisor
