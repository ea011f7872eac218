// Formats the status of a run for people to read.
#pragma once

#include <string>

#include "supervisor/launch/monitoring/standing.h"
#include "supervisor/agent/output/terminal.h"

namespace supervise::cli {

/// A table of a few lines.
std::string status_table(const supervisor::Standing& standing, const supervisor::Painter& paint);
/// One line, for a log.
std::string status_line(const supervisor::Standing& standing);
/// The state and the command, for a list of runs.
std::string status_in_a_list(const supervisor::Standing& standing);

}  // namespace supervise::cli
