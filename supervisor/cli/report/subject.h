// What a report is about, and its parts. Each part is HTML, and is empty where the run has nothing to show in it.
#pragma once

#include <filesystem>
#include <string>

#include "supervisor/launch/monitoring/standing.h"
#include "supervisor/launch/monitoring/time_spent.h"

namespace supervise::report {

struct Subject {
  std::filesystem::path run_dir;
  supervisor::Standing standing;
  supervisor::RunRecord record;
  supervisor::TimeSpent spent;
};

// timeline.cc
std::string draw_timeline(const Subject& run);
std::string draw_time_spent(const Subject& run);

// figures.cc
std::string draw_memory(const Subject& run);
std::string draw_loss(const Subject& run);
std::string draw_checkpoints(const Subject& run);

// failures.cc
std::string list_failures(const Subject& run);
/// Of a last attempt that did not fail.
std::string quote_last_output(const Subject& run);

}  // namespace supervise::report
