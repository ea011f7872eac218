#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "supervisor/agent/processes/spawn.h"

namespace supervise::supervisor {

/// How a command runs Python: `[env NAME=VALUE...] python [FLAG...] SCRIPT|-m MODULE|-c CODE [ARGUMENT...]`, or a
/// script whose #! line names it.
struct PythonCommand {
  /// Reads the start of the script, and so may block on the disk.
  static PythonCommand parse(const std::vector<std::string>& command);

  /// Returns `how` in plain form: the assignments after `env` are moved into the environment.
  [[nodiscard]] Spawn plain(Spawn how) const;

  std::string obstacle;         ///< Why the command can have no standby. If this is empty, the rest is valid.
  std::size_t assignments = 0;  ///< How many NAME=VALUE words follow `env`.
  std::size_t arguments = 0;    ///< How many words at the end are the script's.
  std::string own_package;      ///< The package that -m or an installed command runs.
  bool inline_code = false;
};

}  // namespace supervise::supervisor
