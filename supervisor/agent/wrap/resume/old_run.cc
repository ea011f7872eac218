#include "supervisor/agent/wrap/resume/old_run.h"

#include <re2/re2.h>

#include <algorithm>

#include "policies/knobs/spelling.h"
#include "supervisor/agent/wrap/resume/ownership.h"
#include "supervisor/base/config/text_file.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

struct Times {
  FileTime first_start = 0;
  FileTime last_attempt = 0;
};

Times times_in_journal(const fs::path& run_dir) {
  Times times;
  read_journal(run_dir, checkpoint::real_file_system(), [&](const Event& event, std::optional<WallTime> written) {
    const FileTime time = std::chrono::nanoseconds(written.value_or(WallTime{}).time_since_epoch()).count();
    if (times.first_start == 0) times.first_start = time;
    if (std::holds_alternative<event::Attempt>(event)) times.last_attempt = time;
  });
  return times;
}

}  // namespace

std::optional<std::vector<SavedCheckpoint>> adopt_from_old_run(const fs::path& run_dir,
                                                               std::vector<Candidate> candidates, SaveRecord record) {
  const fs::path list = run_dir / wrap_name / "passed-over";
  const auto list_file = inspect(list);
  if (!list_file) return std::nullopt;
  const Times times = times_in_journal(run_dir);
  // The list was written before each attempt was journalled. If it is newer, the project has been copied without its
  // files' times, and only the names in it still tell anything.
  constexpr FileTime millisecond = 1'000'000;
  const bool times_lost = list_file->modified > times.last_attempt + millisecond;
  // --fresh left the list as it was, so it may lack what the run before this one wrote.
  record.baseline = Baseline{.began = times.first_start};
  Window window = without_baseline({}, record);
  const RE2 entry(R"((earlier|rejected) (\d+) (.*))", RE2::Latin1);
  for (const std::string& line : policies::split(read_text_file(list), '\n')) {
    std::string kind;
    FileTime time = 0;
    std::string path;
    if (!RE2::FullMatch(line, entry, &kind, &time, &path)) continue;
    if (kind == "earlier") window.after = std::max(window.after, std::min(time, file_time_now()));
    std::erase_if(candidates, [&](const Candidate& candidate) {
      return (times_lost || candidate.modified == time) && candidate.path.filename() == fs::path(path).filename();
    });
  }
  return written_in(window, std::move(candidates), record);
}

}  // namespace supervise::supervisor
