// --on-event: the user's command, run with an event as JSON on its input. docs/monitoring.md lists the fields.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "checkpoint/io/descriptor.h"
#include "supervisor/base/async/event_loop.h"
#include "supervisor/base/redactor.h"
#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

enum class Occasion { failure, restart, finish };

/// One line of JSON. The history already holds the event.
std::string describe_event(Occasion occasion, const std::filesystem::path& run_dir, const History& history,
                           const Redactor& redactor);

class EventCommand {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// `runner` is from event_runner::start().
  EventCommand(Descriptor runner, EventLoop& events, Warn warn);

  /// Never waits. Any thread may call it.
  void run(const std::string& event) const;
  /// Waits a bounded time for the commands to end.
  void finish();

 private:
  /// Returns false once the runner has exited.
  bool pass_warning_on();

  Descriptor runner_;
  Warn warn_;
  EventLoop::Subscription warnings_;
};

}  // namespace supervise::supervisor
