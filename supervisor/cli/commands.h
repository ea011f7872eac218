// The subcommands. Each prints its results on stdout and messages on stderr, returns the exit code, and may throw.
#pragma once

#include "supervisor/cli/arguments.h"

namespace supervise::cli {

int execute(const Explain& request);
int execute(const Status& request);
int execute(const List& request);
int execute(const Verify& request);
int execute(const Export& request);
int execute(const Report& request);
int execute(const Reset& request);

}  // namespace supervise::cli
