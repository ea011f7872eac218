#pragma once

#include <filesystem>
#include <memory>

#include "supervisor/agent/agent.h"
#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

/// Those who follow a run from outside: the record for reports, --prometheus, --on-event and the closing summary. None
/// can delay the run or end it.
class Observers {
 public:
  /// `runner` is from event_runner::start().
  Observers(const Agent::Program& program, const std::filesystem::path& run_dir, Agent& agent, Descriptor runner);
  /// The node's background must have finished.
  ~Observers();

  // Both on the event loop. The history already holds the event, and the background has been told to journal it.
  void on_event(const Event& event, const History& history);
  void on_live(const Live& live, const History& history);
  /// Once the event loop has ended. It may block for a bounded time.
  void finish();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace supervise::supervisor
