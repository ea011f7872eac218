#include <fmt/format.h>

#include "supervise/error.h"
#include "supervisor/base/replace_file.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/runs.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/run_dir/layout.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::cli {

namespace {

using namespace std::chrono_literals;
using namespace supervisor;

constexpr Duration time_to_hear = 15s;

/// Returns false if the run has ended meanwhile. A file serves, since the supervisor may be on another machine.
bool ask_supervisor(const std::filesystem::path& run_dir) {
  const std::filesystem::path request = run_dir / reset_request_name;
  replace_file(request, "", 0600);
  for (const Time end = Clock::now() + time_to_hear; Clock::now() < end && has_owner(run_dir);) {
    if (!std::filesystem::exists(request)) return true;
    std::this_thread::sleep_for(50ms);
  }
  if (!std::filesystem::remove(request)) return true;
  if (!has_owner(run_dir)) return false;
  throw Error(fmt::format("the run in {} is still going, but no supervisor answers", run_dir.string()),
              "stop it first: it saves on Ctrl-C, SIGTERM or scancel");
}

}  // namespace

int execute(const Reset& request) {
  require_run(request.run_dir);
  const History history = read_journal(request.run_dir).history;
  if (history.adapted.empty()) {
    fmt::print(stderr, "supervise: the run has your own settings, so there is nothing to undo\n");
  } else if (has_owner(request.run_dir) && ask_supervisor(request.run_dir)) {
    fmt::print(
        stderr, "supervise: dropping {}; the run will go on with your own settings {}\n", describe_knobs(history),
        history.linked ? "as soon as that loses no step" : "from its next restart, since one now would lose work");
  } else {
    RunDirectory(request.run_dir, {}).reset_knobs();
    fmt::print(stderr, "supervise: dropped {}; the run will resume with your own settings\n", describe_knobs(history));
  }
  return 0;
}

}  // namespace supervise::cli
