#pragma once

#include <string>
#include <vector>

#include "supervise/options.h"

namespace supervise::supervisor {

/// The text of --dry-run: the knobs found, and the command that each remedy would give, with secrets masked.
/// It writes no file.
/// Throws Error, as WrappedCommand does.
std::string describe_dry_run(const std::vector<std::string>& command, const Options& options);

}  // namespace supervise::supervisor
