#pragma once

#include <string>
#include <vector>

#include "supervisor/cli/arguments.h"

namespace supervise::cli {

/// Reads `supervise [OPTIONS] -- COMMAND`. `description` heads its help. Throws Error.
Request parse_supervise(const std::vector<std::string>& words, const char* description);

}  // namespace supervise::cli
