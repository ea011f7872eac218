// Finding the run that the user means.
#pragma once

#include <filesystem>
#include <vector>

namespace supervise::cli {

/// The runs in a folder that is not one itself, and in its .supervise/, with the latest first.
std::vector<std::filesystem::path> runs_under(const std::filesystem::path& folder);

/// Throws Error unless the folder holds a run.
void require_run(const std::filesystem::path& run_dir);

}  // namespace supervise::cli
