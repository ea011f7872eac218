#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervise/options.h"

namespace supervise::supervisor {

/// If this process was started as a supervisor's writer, does that job and returns its exit code.
std::optional<int> serve_as_writer();

/// Throws Error, naming the flag, for an option that is out of range.
void validate(const Options& options);

/// Like supervise::run(), for a program that calls serve_as_writer() before it reads its arguments.
int run_command(const std::vector<std::string>& command, const Options& options);

/// Prints the exception that is being handled as one line and a hint, and returns the exit code for it.
int report_current_error();

}  // namespace supervise::supervisor
