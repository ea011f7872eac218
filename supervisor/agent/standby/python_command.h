#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "supervisor/agent/processes/spawn.h"

namespace supervise::supervisor {

/// How a command runs Python: `[env NAME=VALUE...] python [FLAG...] SCRIPT|-m MODULE|-c CODE [ARGUMENT...]`, or a
/// script whose #! line names it.
struct PythonCommand {
  /// It reads the start of the script, so it may block.
  static PythonCommand parse(const std::vector<std::string>& command);

  /// The same start, with the assignments after `env` moved into the environment.
  [[nodiscard]] Spawn plain(Spawn how) const;

  std::string obstacle;         ///< Why it can have no standby. If this is empty, the rest is valid.
  std::size_t assignments = 0;  ///< How many follow `env`.
  std::size_t arguments = 0;    ///< How many words at the end are the script's.
  std::string own_package;      ///< The one that -m or an installed command runs.
  bool inline_code = false;
};

}  // namespace supervise::supervisor
