#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "supervise/options.h"
#include "supervisor/node/node.h"

namespace supervise::supervisor {

/// How this supervisor's part in a run has ended. All nodes that are still in touch have the same.
struct Outcome {
  int exit_code = 0;
  std::optional<int> signal;  ///< That asked for the stop, on any node. SIGALRM stands for the time limit.
  std::string message;        ///< A few lines for people, with secrets redacted.
};

/// What each node does for the scheduler that started it.
class Scheduler {
 public:
  /// Calls `node.stop(SIGALRM)` when the job's time limit is near.
  Scheduler(const Options& /*options*/, const std::filesystem::path& /*run_dir*/, Node& /*node*/) {}

  /// Once the event loop has ended. It may block for a bounded time.
  void conclude(const Outcome& /*outcome*/) {}
};

}  // namespace supervise::supervisor
