#include "supervisor/wrap/resume/old_run.h"

#include <re2/re2.h>

#include <algorithm>

#include "policies/knobs/spelling.h"
#include "supervisor/config/text_file.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/wrap/resume/ownership.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

FileTime first_start(const fs::path& run_dir) {
  std::optional<WallTime> first;
  read_journal(run_dir, checkpoint::real_file_system(), [&](const Event& /*event*/, std::optional<WallTime> time) {
    if (!first) first = time;
  });
  return std::chrono::nanoseconds(first.value_or(WallTime{}).time_since_epoch()).count();
}

}  // namespace

std::optional<std::vector<SavedCheckpoint>> adopt_from_old_run(const fs::path& run_dir,
                                                               std::vector<Candidate> candidates, SaveRecord record) {
  const fs::path list = run_dir / "wrap" / "passed-over";
  if (!inspect(list)) return std::nullopt;
  // --fresh left the list as it was, so it may lack what the run before this one wrote.
  record.baseline = Baseline{.began = first_start(run_dir)};
  Window window = without_baseline({}, record);
  const RE2 entry(R"((earlier|rejected) (\d+) (.*))", RE2::Latin1);
  for (const std::string& line : policies::split(read_text_file(list), '\n')) {
    std::string kind;
    FileTime time = 0;
    std::string path;
    if (!RE2::FullMatch(line, entry, &kind, &time, &path)) continue;
    if (kind == "earlier") window.after = std::max(window.after, std::min(time, file_time_now()));
    std::erase_if(candidates, [&](const Candidate& candidate) {
      return candidate.modified == time && candidate.path.filename() == fs::path(path).filename();
    });
  }
  return written_in(window, std::move(candidates), record);
}

}  // namespace supervise::supervisor
