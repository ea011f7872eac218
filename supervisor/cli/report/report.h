#pragma once

#include <filesystem>
#include <string>

namespace supervise::report {

/// One self-contained HTML page about a run, which may be running or damaged. Throws as read_journal() does.
std::string make_report(const std::filesystem::path& run_dir);

}  // namespace supervise::report
