#pragma once

#include <string>
#include <vector>

#include "supervisor/cli/arguments.h"

namespace supervise::cli {

/// Reads `supervise [OPTIONS] -- COMMAND`. Throws Error.
Request parse_supervise(const std::vector<std::string>& words);

}  // namespace supervise::cli
