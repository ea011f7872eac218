#include "supervisor/cli/runs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "policies/knobs/shell.h"
#include "supervise/error.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_named = 5;

}  // namespace

std::vector<fs::path> runs_under(const fs::path& folder) {
  std::error_code unreadable;
  if (fs::exists(folder / supervisor::journal_name, unreadable)) return {};
  std::vector<std::pair<fs::file_time_type, fs::path>> found;
  for (const fs::path& parent : {folder, folder / ".supervise"}) {
    for (const fs::path& path : fs::directory_iterator(parent, unreadable)) {
      const auto written = fs::last_write_time(path / supervisor::journal_name, unreadable);
      if (!unreadable) found.emplace_back(written, path.lexically_normal());
    }
  }
  std::ranges::sort(found, std::greater{});
  std::vector<fs::path> runs(found.size());
  std::ranges::transform(found, runs.begin(), [](const auto& one) { return one.second; });
  return runs;
}

void require_run(const fs::path& run_dir) {
  if (fs::exists(run_dir / supervisor::journal_name)) return;
  std::vector<fs::path> runs = runs_under(run_dir);
  // A folder with checkpoints/ may be a run that has lost its journal. If it holds other runs, it is rather a project.
  if (runs.empty() && fs::exists(run_dir / supervisor::checkpoints_name)) return;
  if (runs.empty()) runs = runs_under(".");
  const std::string problem = run_dir.string() + (fs::exists(run_dir) ? " is not a run directory" : " does not exist");
  if (runs.empty()) throw Error(problem, "name the --run-dir of a run, or one of the folders in .supervise/");
  std::vector<std::string> names(std::min(runs.size(), max_named));
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = policies::shell_quote(runs[i].string());
  if (runs.size() > max_named) names.push_back(fmt::format("or one of {} older ones", runs.size() - max_named));
  throw Error(problem, fmt::format("name a run: {}", fmt::join(names, ", ")));
}

}  // namespace supervise::cli
