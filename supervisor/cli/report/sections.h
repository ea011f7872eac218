// The sections of a report. Each function returns HTML, or an empty string if the run has nothing to show there.
#pragma once

#include <filesystem>
#include <string>

#include "supervisor/launch/monitoring/run_status.h"
#include "supervisor/launch/monitoring/time_spent.h"

namespace supervise::report {

struct RunData {
  std::filesystem::path run_dir;
  supervisor::RunStatus status;
  supervisor::RunRecord record;
  supervisor::TimeSpent spent;
};

// timeline.cc
std::string draw_timeline(const RunData& run);
std::string draw_time_spent(const RunData& run);

// figures.cc
std::string draw_memory(const RunData& run);
std::string draw_gpu_memory(const RunData& run);
std::string draw_loss(const RunData& run);
std::string draw_checkpoints(const RunData& run);

// failures.cc
std::string list_failures(const RunData& run);
/// The rescues within a step, and the remedies that were lifted.
std::string list_rescues(const RunData& run);
/// Quotes the last attempt's output, unless that attempt failed and so is in the list of failures.
std::string quote_last_output(const RunData& run);

}  // namespace supervise::report
