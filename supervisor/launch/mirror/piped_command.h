#pragma once

#include <string>

#include "policies/diagnosis/evidence.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/launch/mirror/object_store.h"

namespace supervise::supervisor::mirror {

struct CommandResult {
  policies::Ending ending;
  std::string errors;  ///< The end of its standard error.
};

/// Runs a command to its end, with `input` as its standard input and `output` taking its standard output. It waits for
/// the child itself, so it is only for the mirror's process, which has no Reaper. The command is killed if one of those
/// two throws, and also if it moves no bytes for minutes, which throws Error.
CommandResult run_piped(Spawn command, const Producer& input, const Consumer& output, const OnProgress& on_progress);

}  // namespace supervise::supervisor::mirror
