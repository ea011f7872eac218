#include <fmt/format.h>

#include "supervise/error.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/runs.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::cli {

int execute(const Reset& request) {
  using namespace supervisor;
  require_run(request.run_dir);
  if (has_owner(request.run_dir)) {
    throw Error(fmt::format("the run in {} is still going", request.run_dir.string()),
                "stop it first: it saves on Ctrl-C, SIGTERM or scancel");
  }
  const Adapted adapted = read_journal(request.run_dir).history.adapted;
  if (adapted.empty()) {
    fmt::print(stderr, "supervise: no knob is adapted, so nothing has changed\n");
    return 0;
  }
  RunDirectory(request.run_dir, {}).reset_knobs();
  fmt::print(stderr, "supervise: dropped {}; the run will resume with your own settings\n", describe(adapted));
  return 0;
}

}  // namespace supervise::cli
