#include <cstdio>

#include "supervisor/base/system.h"
#include "supervisor/cli/commands.h"
#include "supervisor/drill/drill.h"
#include "supervisor/host/entry.h"
#include "supervisor/wrap/dry_run.h"

namespace supervise::cli {
namespace {

int execute(const Print& request) {
  std::fputs(request.text.c_str(), stdout);
  return 0;
}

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

int execute(const Supervise& request) {
  warn_of_two_launchers(request);
  if (!request.dry_run) return supervisor::run_command(request.command, request.options);
  supervisor::validate(request.options);
  return execute(Print{supervisor::describe_dry_run(request.command, request.options)});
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
