#pragma once

#include <sys/types.h>

#include <optional>

#include "supervisor/agent/output/log.h"
#include "supervisor/agent/standby/python_command.h"
#include "supervisor/base/async/background.h"
#include "supervisor/protocol/measurements.h"

namespace supervise::supervisor {

/// Suggests --standby, once, when a restart that it would have sped up is slow.
class Suggestion {
 public:
  explicit Suggestion(const Log& log) : log_(log) {}

  /// `rank` is one of the new processes.
  void on_restart(const PythonCommand& command, pid_t rank);
  void on_tick(const Vitals& vitals, Background& background);

 private:
  const Log& log_;
  std::optional<Time> due_;
  pid_t rank_ = 0;
  bool said_ = false;  ///< Only the background thread uses this.
};

}  // namespace supervise::supervisor
