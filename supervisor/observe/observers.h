#pragma once

#include <filesystem>

#include "supervise/options.h"
#include "supervisor/node/node.h"

namespace supervise::supervisor {

/// Those who follow a run from outside. None can delay it.
class Observers {
 public:
  Observers(const Options& /*options*/, const std::filesystem::path& /*run_dir*/, Node& /*node*/) {}

  // Both on the event loop. The history already holds the event.
  void on_event(const Event& /*event*/, const History& /*history*/) {}
  void on_live(const Live& /*live*/, const History& /*history*/) {}
  /// Once the event loop has ended. It may block for a bounded time.
  void finish() {}
};

}  // namespace supervise::supervisor
