// Formats the status of a run for people to read.
#pragma once

#include <string>

#include "supervisor/agent/output/terminal.h"
#include "supervisor/launch/monitoring/run_status.h"

namespace supervise::cli {

/// A table of a few lines.
std::string status_table(const supervisor::RunStatus& status, const supervisor::Painter& paint);
/// One line, for a log.
std::string status_line(const supervisor::RunStatus& status);
/// The state and the command, for a list of runs.
std::string status_in_a_list(const supervisor::RunStatus& status);

}  // namespace supervise::cli
