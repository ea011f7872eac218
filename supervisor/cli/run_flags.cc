#include "supervisor/cli/run_flags.h"

#include <algorithm>

#include "supervisor/base/config/config_file.h"
#include "supervisor/base/config/preset_files.h"
#include "supervisor/base/config/ranks.h"
#include "supervisor/base/config/values.h"
#include "supervisor/cli/parsing.h"
#include "supervisor/cli/torchrun.h"

namespace supervise::cli {
namespace {

/// Adds to a run's help what CLI11 does not know.
Help completed(Help help) {
  help.usage.term += " -- COMMAND...";
  help.option("--preset").choices = supervisor::preset_names(supervisor::built_in_presets());
  help.exit_codes = {{"0", "finished"},
                     {"75", "stopped, with its state saved: run the same command again"},
                     {"125", "supervise itself could not go on"},
                     {"126, 127", "the command cannot be run, or was not found"},
                     {"130", "interrupted by Ctrl-C"},
                     {"other", "gave up: the trainer's own code, or 128 + its signal"}};
  return help;
}

void add_run_options(CLI::App& app, Supervise& request) {
  using namespace supervisor;
  Options& options = request.options;
  add_parsed(app, "-n", options.ranks, parse_ranks,
             "ranks on each node, with torchrun's environment: N, gpu, cpu or auto")
      ->type_name("RANKS");
  add_parsed(app, "--run-dir", options.run_dir, parse_path, "keep the journal, logs and checkpoints here")
      ->type_name("DIR");
  app.add_flag_callback("--fresh", [&] { options.fresh = true; }, "set the earlier run aside and start over");
  app.add_flag("--dry-run", request.dry_run, "show the knobs and the remedies, and run nothing");
  add_parsed(app, "--max-restarts", options.max_restarts, parse_integer<int>,
             fmt::format("give up after this many restarts without progress ({})", Options{}.max_restarts))
      ->type_name("N");
  app.add_flag_callback("--no-adapt", [&] { options.adapt = false; }, "restart without changing any knob");
  app.add_flag_callback("--keep-recipe", [&] { options.keep_recipe = true; }, "use no remedy that can change results");
  add_parsed(app, "--skip-batches", options.skip_batches, parse_integer<int>,
             "leave out up to N batches that do not fit, or whose loss is not finite (0)")
      ->type_name("N");
  app.add_flag_callback(
      "--no-memory-guard", [&] { options.memory_guard = false; }, "leave out-of-memory kills to the kernel");
  app.add_flag_callback(
      "--no-attach", [&] { options.attach = false; }, "take no snapshots of a trainer that has not asked for them");
  app.add_flag_callback(
      "--no-observe", [&] { options.observe = false; }, "put nothing into the trainer's Python; implies --no-attach");
  app.add_option("--preset", options.preset, "what is known of a framework: a name such as hf, or a .toml file")
      ->type_name("NAME");
  app.add_option_function<Words>(
         "--knob", [&](const Words& specs) { options.knobs.insert(options.knobs.end(), specs.begin(), specs.end()); },
         "bind a knob: ROLE=FLAG[,first=N][,floor=N]; repeatable")
      ->type_name("SPEC")
      ->allow_extra_args(false)
      ->take_all();
  add_parsed(app, "--memory-limit", options.memory_limit, parse_size, "kill the pool when it holds more, as in 8G")
      ->type_name("SIZE");
  add_parsed(app, "--hang-timeout", options.hang_timeout, parse_duration,
             "restart after this long with no heartbeat or output")
      ->type_name("TIME");
  add_parsed(app, "--stop-timeout", options.stop_timeout, parse_duration,
             "how long the trainer has to save after a signal (25s)")
      ->type_name("TIME");
  add_parsed(app, "--checkpoint-every", options.checkpoint_every, parse_interval,
             "steps, a time such as 5m, or auto (auto)")
      ->type_name("WHEN");
  add_parsed(app, "--keep-last", options.keep.last, parse_integer<int>,
             fmt::format("keep the newest N checkpoints ({})", Keep{}.last))
      ->type_name("N");
  add_parsed(app, "--keep-every", options.keep.every, parse_integer<std::int64_t>, "also keep one every so many steps")
      ->type_name("STEPS");
  app.add_option("--keep-lowest", options.keep.lowest, "also keep the one with the lowest value of this metric")
      ->type_name("METRIC");
  app.add_option("--keep-highest", options.keep.highest, "also keep the one with the highest value of this metric")
      ->type_name("METRIC");
  app.add_option("--mirror", options.mirror, "copy checkpoints there, and resume from there on an empty disk")
      ->type_name("FOLDER|URL");
  app.add_flag_callback(
      "--standby", [&] { options.standby = true; }, "keep a Python trainer's imports loaded, for quick restarts");
  app.add_option("--on-event", options.on_event, "run this on a failure, restart or end, with JSON on its input")
      ->type_name("COMMAND");
  add_parsed(app, "--prometheus", options.prometheus, parse_path, "keep the run's metrics in this textfile")
      ->type_name("FILE");
  Cluster& cluster = options.cluster;
  add_parsed(app, "--join-timeout", cluster.join_timeout, parse_duration, "how long nodes wait for each other (5m)")
      ->type_name("TIME");
  add_parsed(app, "--node-timeout", cluster.node_timeout, parse_duration,
             "a node that is silent for longer is lost (30s)")
      ->type_name("TIME");
  app.add_flag_callback(
      "--no-requeue", [&] { cluster.requeue = false; }, "do not ask Slurm to run a stopped job again");
}

struct CommandLine {
  Words flags;  ///< Spelled as `app` knows them.
  bool dashes = false;
  Words command;
};

/// The command begins after `--`, or at the first word that is neither a flag nor a flag's value.
CommandLine split(const Words& words, const CLI::App& app, const TorchrunFlags& torchrun) {
  CommandLine line;
  auto word = words.begin();
  const auto has_more = [&] { return word != words.end() && *word != "--"; };
  while (has_more() && word->starts_with('-')) {
    const std::string text = *word++;
    const std::size_t end = text.starts_with("--") ? text.find('=') : 2;
    const std::string name = torchrun.canonical_name(text.substr(0, end));
    const std::string attached = end < text.size() ? text.substr(end) : "";
    const CLI::Option* flag = app.get_option_no_throw(name);
    if (flag == nullptr) throw unknown_option(text, app);
    const bool takes_value = flag->get_expected_max() > 0;
    // CLI11 would give `--flag=` the next word.
    if (takes_value && attached == "=") {
      line.flags.insert(line.flags.end(), {name, ""});
    } else {
      line.flags.push_back(name + attached);
    }
    if (takes_value && attached.empty() && has_more()) line.flags.push_back(*word++);
  }
  line.dashes = word != words.end() && *word == "--";
  line.command.assign(word + (line.dashes ? 1 : 0), words.end());
  return line;
}

/// Reads the flags on top of `base`.
Request parse_flags(const Words& words, Options base, std::filesystem::path& config) {
  Supervise request{.options = std::move(base)};
  CLI::App app("Runs a training job. When it dies, says why, adapts it, and resumes it from its last good step.",
               "supervise");
  app.option_defaults()->take_last();
  add_run_options(app, request);
  add_parsed(app, "--config", config, parse_path, "read options, knobs and signatures from a TOML file")
      ->type_name("FILE");
  bool version = false;
  app.add_flag("--version", version, "print the version");
  TorchrunFlags torchrun(app, request.options);

  const CommandLine line = split(words, app, torchrun);
  if (auto help = parse(app, line.flags)) return completed(*help);
  if (version) return Print{"supervise " SUPERVISE_VERSION "\n"};
  request.command = line.command;
  if (request.command.empty())
    throw Error("there is no command to run", "write `supervise -- ./train args`, or see `supervise --help`");
  torchrun.finish(request.command, line.dashes);
  return request;
}

}  // namespace

Request parse_supervise(const Words& words) {
  std::filesystem::path config;
  Request request = parse_flags(words, {}, config);
  if (config.empty() || !std::holds_alternative<Supervise>(request)) return request;
  Options from_file;
  supervisor::read_config(config, from_file);
  return parse_flags(words, std::move(from_file), config);
}

}  // namespace supervise::cli
