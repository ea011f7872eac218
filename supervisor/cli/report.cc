#include "supervisor/cli/report/report.h"

#include <fmt/format.h>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/base/replace_file.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/runs.h"

namespace supervise::cli {

int execute(const Report& request) {
  require_run(request.run_dir);
  // The extension is required, so that swapped or mistyped arguments cannot overwrite a journal or a checkpoint.
  if (const std::string extension = policies::lower_case(request.out.extension().string());
      extension != ".html" && extension != ".htm") {
    throw Error(request.out.string() + " must end in .html", "write `supervise report DIR OUT.html`");
  }
  supervisor::replace_file(request.out, supervise::report::make_report(request.run_dir), 0666);
  fmt::print(stderr, "supervise: wrote {}\n", request.out.string());
  return 0;
}

}  // namespace supervise::cli
