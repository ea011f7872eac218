#include "supervisor/cli/arguments.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>

#include "policies/diagnosis/wording.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/base/config/config_file.h"
#include "supervisor/base/config/values.h"
#include "supervisor/cli/parsing.h"
#include "supervisor/cli/run_flags.h"

namespace supervise::cli {
namespace {

Help help_of(const CLI::App& app) {
  Help help{.description = app.get_description(), .usage = {app.get_name() + " [OPTIONS]"}};
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) {
      help.usage.term += ' ' + option->get_type_name();
      help.usage.text += option->get_description();
    } else if (!option->get_group().empty()) {
      help.options.push_back({policies::split(option->get_name(false, true), ','),
                              option->get_expected_max() > 0 ? option->get_type_name() : "",
                              option->get_description()});
    }
  }
  return help;
}

Error usage_error(const std::string& problem, const CLI::App& app) {
  return Error(problem, fmt::format("see `{} --help`", app.get_name()));
}

/// A drill takes all the options of a run. Its help shows those that matter, and words some of them differently.
Help drill_help(Help run) {
  run.option("-n").text = "start so many ranks, as torchrun does: a number, gpu, cpu or auto";
  run.option("--run-dir").text = "put its runs in a new folder here, which is removed if they agree (.supervise)";
  run.option("--checkpoint-every").text = "how often to save: steps, or a time such as 2s (about 14 times in the job)";
  run.option("--knob").text = "name the trainer's resume flag, if it is not found: resume=FLAG";
  run.option("--no-adapt").text = "rehearse no remedy";
  run.option("--keep-recipe").text = "rehearse only the remedies that are meant to keep the recipe";
  Help help{
      .description =
          "Checks that a short job recovers: runs it undisturbed, with kills, and under each remedy, and compares.",
      .usage = {"supervise drill [OPTIONS] -- COMMAND..."},
      .note = "It runs on one node. It also takes the other options of `supervise --help`.",
      .examples = {{"supervise drill -n 2 -- python train.py", "Before a long run, try a few dozen steps of it."}},
      .exit_codes = {
          {"0", "it resumes exactly, and no remedy was seen to change the results unannounced"},
          {"1", "it does not, or a remedy that is meant to keep the recipe changes it"},
          {"2", "cannot tell: the trainer is not deterministic, leaves nothing to compare, or ended before a kill"},
          {"125", "supervise itself could not go on"}}};
  for (const char* name : {"-h", "-n", "--run-dir", "--checkpoint-every", "--knob", "--no-adapt", "--keep-recipe",
                           "--no-attach", "--config"})
    help.options.push_back(run.option(name));
  help.group("Running the job", {"-n", "--run-dir", "--config", "-h"});
  help.group("Saving and resuming", {"--checkpoint-every", "--knob", "--no-attach"});
  help.group("Which remedies to rehearse", {"--keep-recipe", "--no-adapt"});
  return help;
}

Request parse_drill(const Words& words) {
  Request request = parse_supervise(words);
  auto* job = std::get_if<Supervise>(&request);
  if (job != nullptr) return job->dry_run ? request : Drill{std::move(*job)};
  return drill_help(std::get<Help>(parse_supervise({"--help"})));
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
  CLI::App app("Says why a job died, from its saved output.", "supervise explain");
  app.add_option("LOG", request.log, "LOG is a file, or - for standard input")->type_name("LOG");
  app.add_flag("--json", request.json, "print JSON");
  auto* code = add_parsed(app, "--exit", request.ending, parse_exit, "the job's exit code, if known")->type_name("N");
  add_parsed(app, "--signal", request.ending, parse_signal, "the signal that ended it, if known")
      ->type_name("NAME")
      ->excludes(code);
  Options configured;
  app.add_option_function<std::string>(
         "--config", [&](const std::string& file) { supervisor::read_config(file, configured); },
         "also recognise the error messages that this TOML file lists")
      ->type_name("FILE");
  if (auto help = parse(app, words)) {
    help->examples = {{"supervise explain slurm-123.out", "Say why that job died, and what to try."}};
    return *help;
  }
  request.signatures = configured.signatures;
  return request;
}

std::string parse_folder_format(const std::string& text) {
  if (text == "pretrained" || text == "dcp") return text;
  throw Error(fmt::format("'{}' is neither pretrained nor dcp", text),
              "for a file, end its name in .h5 or .safetensors");
}

/// Parses a subcommand that takes a run directory. The fields of its request determine which options it has.
template <typename Inspection>
Request parse_inspection(const std::string& name, const char* purpose, const Words& words, const char* out = "") {
  Inspection request;
  CLI::App app(purpose, "supervise " + name);
  request.run_dir = ".";
  add_parsed(app, "DIR", request.run_dir, parse_path, "")->type_name("DIR")->required(requires { request.out; });
  if constexpr (requires { request.json; }) app.add_flag("--json", request.json, "print JSON");
  if constexpr (requires { request.watch; })
    app.add_flag("--watch", request.watch, "keep showing it until the run ends");
  if constexpr (requires { request.out; })
    add_parsed(app, "OUT", request.out, parse_path, "")->type_name(out)->required();
  if constexpr (requires { request.step; }) {
    add_parsed(app, "--step", request.step, parse_integer<std::int64_t>, "export this step rather than the newest")
        ->type_name("N");
    add_parsed(app, "--format", request.format, parse_folder_format,
               "write a folder, for from_pretrained() or for torch.distributed.checkpoint")
        ->type_name("pretrained|dcp");
    add_parsed(app, "--max-part-size", request.max_part_bytes, supervisor::parse_size,
               "write safetensors in parts of this size, with an index (default 5 GB)")
        ->type_name("SIZE");
  }
  auto help = parse(app, words);
  if (!help) return request;
  help->usage.text = "DIR is a run directory";
  if constexpr (requires { request.step; }) {
    help->examples = {
        {"supervise export run model --format pretrained", "Write a folder that from_pretrained() loads."},
        {"supervise export run state.safetensors --step 500", "Write that step as one file."}};
  }
  return *help;
}

std::vector<Help::Subcommand> subcommands() {
  return {{"drill", "-- COMMAND", "check that a short job recovers from kills and from running out of memory"},
          {"explain", "LOG", "say why a job died, from its saved output"},
          {"status", "[DIR]", "show where a run stands, or list the runs in a folder"},
          {"report", "DIR OUT", "write one HTML page about a run"},
          {"ls", "DIR", "list a run's checkpoints"},
          {"verify", "DIR", "check a run's checkpoints for damage"},
          {"export", "DIR OUT", "write a checkpoint as .safetensors, .h5, or a from_pretrained or DCP folder"},
          {"reset", "DIR", "go back to your own settings, and keep the checkpoints"}};
}

/// Throws with a hint if the command does not exist and looks like one of our subcommands, mistyped or misplaced.
void reject_mistyped_subcommand(const Words& words, const Words& command) try {
  std::ignore = supervisor::find_program(command.front());
} catch (const supervisor::CannotRun& error) {
  const std::string& name = command.front();
  const bool after_dashes = words.size() > command.size() && words[words.size() - command.size() - 1] == "--";
  if (after_dashes || name.find_first_of("./") != name.npos || std::filesystem::is_regular_file(name)) return;
  Words choices{"help", "version"};
  for (const Help::Subcommand& subcommand : subcommands()) choices.push_back(subcommand.name);
  const std::string* const ours = policies::closest_match(name, choices);
  if (ours == nullptr) return;
  const bool is_flag = *ours == "help" || *ours == "version";
  const std::string hint =
      name == *ours && !is_flag
          ? fmt::format("a subcommand comes before its options: `supervise {} [OPTIONS] ...`", name)
          : fmt::format("did you mean `supervise {}{}`?", is_flag ? "--" : "", *ours);
  throw supervisor::CannotRun(error.what(), hint, error.exit_code());
}

}  // namespace

Error unknown_option(const std::string& word, const CLI::App& app) {
  Words known;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  const std::string name = word.substr(0, word.find('='));
  return policies::closest_match(name, known) != nullptr
             ? Error("unknown option " + name, policies::suggest(name, known))
             : usage_error("unknown option " + name, app);
}

std::optional<Help> parse(CLI::App& app, Words words) {
  app.set_help_flag("-h,--help", "print this help");
  std::ranges::reverse(words);
  try {
    app.parse(words);
    return std::nullopt;
  } catch (const CLI::CallForHelp&) {
    return help_of(app);
  } catch (const CLI::ParseError& error) {
    const Words extra = app.remaining();
    if (!extra.empty() && extra.front().starts_with('-')) throw unknown_option(extra.front(), app);
    throw usage_error(error.what(), app);
  }
}

std::filesystem::path parse_path(const std::string& text) {
  if (text.empty()) throw Error("the path is empty", "is a shell variable unset?");
  return text;
}

Request parse_arguments(const Words& words) {
  const std::string first = words.empty() ? "" : words.front();
  const Words rest(words.begin() + (words.empty() ? 0 : 1), words.end());
  if (first == "drill") return parse_drill(rest);
  if (first == "explain") return parse_explain(rest);
  if (first == "status")
    return parse_inspection<Status>(first, "Shows where a run stands. Given a folder of runs, lists them.", rest);
  if (first == "ls") return parse_inspection<List>(first, "Lists a run's checkpoints, oldest first.", rest);
  if (first == "verify")
    return parse_inspection<Verify>(first, "Reads every checkpoint, and exits with 1 on any damage.", rest);
  if (first == "export")
    return parse_inspection<Export>(
        first, "Writes a checkpoint, with whole tensors, in a format that loads without supervise.", rest,
        "OUT.h5|OUT.safetensors|FOLDER");
  if (first == "report")
    return parse_inspection<Report>(first, "Writes one page about a run, to attach to a bug report.", rest, "OUT.html");
  if (first == "reset")
    return parse_inspection<Reset>(
        first, "Undoes the settings that supervise has changed in a run, and keeps its checkpoints.", rest);
  Request request = parse_supervise(words);
  if (auto* help = std::get_if<Help>(&request)) help->subcommands = subcommands();
  if (const auto* job = std::get_if<Supervise>(&request)) reject_mistyped_subcommand(words, job->command);
  return request;
}

}  // namespace supervise::cli
