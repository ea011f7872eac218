#pragma once

#include <memory>
#include <string>

#include "supervisor/agent/output/console.h"
#include "supervisor/base/redactor.h"
#include "supervisor/protocol/tone.h"

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace supervise::supervisor {

/// The supervisor's own messages, with secrets masked. Logging never blocks. It leaves spdlog's registry to the program
/// that embeds us.
class Log {
 public:
  Log(Outlet& outlet, Redactor redactor);

  void say(Tone tone, const std::string& text) const;

 private:
  std::shared_ptr<spdlog::logger> logger_;
  Redactor redactor_;
};

}  // namespace supervise::supervisor
