#include "supervisor/cli/arguments.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>

#include "policies/diagnosis/wording.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/cli/parsing.h"
#include "supervisor/cli/run_flags.h"
#include "supervisor/base/config/config_file.h"
#include "supervisor/agent/processes/spawn.h"

namespace supervise::cli {
namespace {

constexpr const char* description =
    R"(Runs a training job. When it dies, says why, adapts it, and resumes it from its last good step.

  supervise [OPTIONS] -- COMMAND...
  supervise drill -- COMMAND  rehearse kills and remedies on a short job
  supervise explain LOG       why a job died, from its saved output
  supervise status [DIR]      where a run stands, or which runs there are
  supervise report DIR OUT    its story, as one HTML page
  supervise ls DIR            its checkpoints
  supervise verify DIR        check them for damage
  supervise export DIR OUT    write one as a plain .h5 or .safetensors file
  supervise reset DIR         undo a stopped run's adapted knobs, and keep its checkpoints
)";

constexpr const char* drill_help =
    R"(Runs a short job undisturbed, with kills, and under each remedy, and tells what is kept.

  supervise drill [OPTIONS] -- COMMAND...

It runs on one node. It also takes the other options of `supervise --help`.

Options:
  -h,--help                    print this help
  -n RANKS                     ranks, with torchrun's environment: N, gpu, cpu or auto
  --run-dir DIR                put its runs in a new folder here, which is removed if they agree (.supervise)
  --checkpoint-every WHEN      steps, or a time such as 2s (about 14 times in the job)
  --knob SPEC                  for a trainer with no Worker, its resume flag: resume=FLAG
  --no-adapt                   rehearse no remedy
  --keep-recipe                rehearse only the remedies that are meant to keep the recipe
  --config FILE                read options and knobs from a TOML file

Exit codes:
  0         it resumes exactly, and no remedy was seen to change the results unannounced
  1         it does not, or a remedy that is meant to keep the recipe changes it
  2         cannot tell: the trainer is not deterministic, leaves nothing to compare, or ended before a kill
  125       supervise itself could not go on
)";

Request parse_drill(const Words& words) {
  Request request = parse_supervise(words, "");
  auto* job = std::get_if<Supervise>(&request);
  if (job == nullptr) return Print{drill_help};
  return job->dry_run ? request : Drill{std::move(*job)};
}

policies::Ending parse_signal(const std::string& text) {
  std::string name = text;
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
  for (int signal = 1; signal < NSIG; ++signal) {
    const std::string known = policies::signal_name(signal);
    if (name == known || "SIG" + name == known || name == std::to_string(signal)) return {.signal = signal};
  }
  throw Error(fmt::format("'{}' is not a signal", text), "write it as in SIGKILL, KILL or 9");
}

policies::Ending parse_exit(const std::string& text) {
  // Python and torchrun report a signal as a negative code.
  const int code = parse_integer<int>(text);
  return code < 0 ? parse_signal(text.substr(1)) : policies::Ending{.code = code};
}

Request parse_explain(const Words& words) {
  Explain request{.log = "-"};
  CLI::App app(
      "Says why a job died, from its saved output.\n\n  supervise explain [OPTIONS] LOG      LOG is a file, or - for "
      "standard input\n",
      "supervise explain");
  app.add_option("LOG", request.log);
  app.add_flag("--json", request.json, "print JSON");
  auto* code = add_parsed(app, "--exit", request.ending, parse_exit, "the job's exit code, if known")->type_name("N");
  add_parsed(app, "--signal", request.ending, parse_signal, "the signal that ended it, if known")
      ->type_name("NAME")
      ->excludes(code);
  Options configured;
  app.add_option_function<std::string>(
         "--config", [&](const std::string& file) { supervisor::read_config(file, configured); },
         "take signatures from a TOML file")
      ->type_name("FILE");
  if (auto help = parse(app, words)) return *help;
  request.signatures = configured.signatures;
  return request;
}

/// For the commands that take a run directory.
template <typename Inspection>
Request parse_inspection(const std::string& name, const char* purpose, const Words& words, const char* out = "") {
  Inspection request;
  CLI::App app(fmt::format("{}\n\n  supervise {} [OPTIONS] DIR{}\n", purpose, name, out), "supervise " + name);
  request.run_dir = ".";
  add_parsed(app, "DIR", request.run_dir, parse_path, "")->required(requires { request.out; });
  if constexpr (requires { request.json; }) app.add_flag("--json", request.json, "print JSON");
  if constexpr (requires { request.watch; })
    app.add_flag("--watch", request.watch, "keep showing it until the run ends");
  if constexpr (requires { request.out; }) add_parsed(app, "OUT", request.out, parse_path, "")->required();
  if constexpr (requires { request.step; }) {
    add_parsed(app, "--step", request.step, parse_integer<std::int64_t>, "export this step rather than the newest")
        ->type_name("N");
  }
  if (auto help = parse(app, words)) return *help;
  return request;
}

/// A command that does not exist may be one of ours, mistyped or misplaced.
void catch_slip(const Words& words, const Words& command) try {
  std::ignore = supervisor::find_program(command.front());
} catch (const supervisor::CannotRun& error) {
  const std::string& name = command.front();
  const bool after_dashes = words.size() > command.size() && words[words.size() - command.size() - 1] == "--";
  if (after_dashes || name.find_first_of("./") != name.npos || std::filesystem::is_regular_file(name)) return;
  const Words choices{"help", "version", "drill", "explain", "status", "report", "ls", "verify", "export", "reset"};
  const std::string suggestion = policies::suggest(name, choices);
  const auto ours =
      std::ranges::find_if(choices, [&](const std::string& one) { return suggestion.ends_with(one + "'?"); });
  if (ours == choices.end()) return;
  const bool is_flag = *ours == "help" || *ours == "version";
  const std::string hint =
      name == *ours && !is_flag
          ? fmt::format("a subcommand comes before its options: `supervise {} [OPTIONS] ...`", name)
          : fmt::format("did you mean `supervise {}{}`?", is_flag ? "--" : "", *ours);
  throw supervisor::CannotRun(error.what(), hint, error.exit_code());
}

}  // namespace

Request parse_arguments(const Words& words) {
  const std::string first = words.empty() ? "" : words.front();
  const Words rest(words.begin() + (words.empty() ? 0 : 1), words.end());
  if (first == "drill") return parse_drill(rest);
  if (first == "explain") return parse_explain(rest);
  if (first == "status") return parse_inspection<Status>(first, "Shows where a run stands.", rest);
  if (first == "ls") return parse_inspection<List>(first, "Lists a run's checkpoints, oldest first.", rest);
  if (first == "verify")
    return parse_inspection<Verify>(first, "Reads every checkpoint, and exits with 1 on any damage.", rest);
  if (first == "export")
    return parse_inspection<Export>(first, "Writes a checkpoint as one file that needs none of our code.", rest,
                                    " OUT.h5|OUT.safetensors");
  if (first == "report")
    return parse_inspection<Report>(first, "Writes one page about a run, to attach to a bug report.", rest,
                                    " OUT.html");
  if (first == "reset")
    return parse_inspection<Reset>(first, "Undoes a stopped run's adapted knobs, and keeps its checkpoints.", rest);
  Request request = parse_supervise(words, description);
  if (const auto* job = std::get_if<Supervise>(&request)) catch_slip(words, job->command);
  return request;
}

}  // namespace supervise::cli
