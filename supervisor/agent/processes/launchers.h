// Whether a command is one rank, or starts ranks of its own, as far as its words show.
#pragma once

#include <string>
#include <vector>

namespace supervise::supervisor {

/// Whether any word names torchrun, also inside a string for a shell.
bool runs_torchrun(const std::vector<std::string>& command);

enum class CommandKind {
  one_rank,  ///< A compiled trainer, or Python with no launcher before it.
  launcher,  ///< Such as torchrun or `accelerate launch`.
  unknown,   ///< Such as a shell script, which may be either.
};
CommandKind kind_of_command(const std::vector<std::string>& command);

}  // namespace supervise::supervisor
