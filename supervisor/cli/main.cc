#include <fmt/format.h>

#include <cstdio>

#include "supervisor/agent/wrap/dry_run.h"
#include "supervisor/agent/wrap/wrapped_command.h"
#include "supervisor/base/redactor.h"
#include "supervisor/base/system.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/drill/drill.h"
#include "supervisor/coordinator/knob_set.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/launch/entry.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::cli {
namespace {

int execute(const Print& request) {
  std::fputs(request.text.c_str(), stdout);
  return 0;
}

int execute(const Help& help) { return execute(Print{help.text()}); }

void warn_of_two_launchers(const Supervise& request) {
  const auto& words = request.command;
  const bool as_module = words.size() > 2 && words[1] == "-m" &&
                         (words[2] == "torch.distributed.run" || words[2] == "torch.distributed.launch");
  if (!request.options.ranks || (!as_module && std::filesystem::path(words.front()).filename() != "torchrun")) return;
  std::fputs(
      "supervise: warning: with -n, each rank is a torchrun that starts ranks of its own\n"
      "  hint: supervise takes torchrun's place, as in `supervise -n 2 -- python train.py`; or leave out -n\n",
      stderr);
}

/// --dry-run shows the command as it is given. If a real run would resume with adapted knobs, this returns a note on
/// them.
std::string describe_kept_knobs(const std::vector<std::string>& command, const Options& options) {
  using namespace supervisor;
  const auto run_dir = options.run_dir.empty() ? default_run_dir(command) : options.run_dir;
  if (std::error_code absent; options.fresh || !std::filesystem::exists(run_dir / journal_name, absent)) return "";
  History history = read_journal(run_dir).history;
  if (starts_over(history, options.run_dir.empty())) return "";
  const KnobSet knobs({.command = WrappedCommand(command, options).knobs(), .ranks = options.ranks});
  history.apply(event::Started{.command = Redactor(command).command(command), .knobs = knobs.given()});
  if (history.adapted.empty()) return "";
  return fmt::format("note: without --fresh, this resumes the run in {}, and keeps what remedies have changed: {}\n",
                     run_dir.string(), describe_knobs(history));
}

int execute(const Supervise& request) {
  warn_of_two_launchers(request);
  if (!request.dry_run) return supervisor::run_command(request.command, request.options);
  supervisor::validate(request.options);
  return execute(Print{supervisor::describe_dry_run(request.command, request.options) +
                       describe_kept_knobs(request.command, request.options)});
}

int execute(const Drill& request) {
  warn_of_two_launchers(request.job);
  return drill::run_drill(request.job.command, request.job.options);
}

int run(const std::vector<std::string>& words) try {
  const int code = std::visit([](const auto& request) { return execute(request); }, parse_arguments(words));
  supervisor::checked(std::fflush(stdout), "write to standard output");
  return code;
} catch (const std::exception&) {
  return supervisor::report_current_error();
}

}  // namespace
}  // namespace supervise::cli

int main(int argc, char** argv) {
  if (const auto code = supervise::supervisor::serve_as_writer()) return *code;
  return supervise::cli::run({argv + 1, argv + argc});
}
