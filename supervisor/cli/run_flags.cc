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
  help.note =
      "A Hugging Face, TRL or Lightning trainer needs no change: it is attached, which means that supervise takes\n"
      "snapshots of it in memory and writes them to disk as checkpoints. A loop of your own gets the same by linking "
      "a\n"
      "Worker. Any other trainer is restarted from its own newest checkpoint, if it has a flag for that.\n"
      "Defaults are in parentheses.";
  help.examples = {{"supervise -- trl sft --config sft.yaml",
                    "Fine-tune, and recover from crashes. The same command resumes after a stop."},
                   {"supervise -n 8 --run-dir run -- python train.py", "Start eight ranks, in place of torchrun."},
                   {"supervise --keep-recipe --mirror s3://bucket/run -- bash train.sh",
                    "Allow no remedy that can change results, and survive the loss of this machine."},
                   {"supervise status --watch run", "Follow a run from another terminal."}};
  help.group("Starting and resuming", {"--run-dir", "--fresh", "--config", "--standby", "-h", "--version"});
  help.group("Ranks and nodes", {"-n", "--nnodes", "--node-rank", "--master-addr", "--master-port", "--local-addr",
                                 "--standalone", "--join-timeout", "--node-timeout", "--no-requeue"});
  help.group("Checkpoints (all but --mirror need an attached or linked trainer)",
             {"--checkpoint-every", "--keep-last", "--keep-every", "--keep-lowest", "--keep-highest", "--mirror"});
  help.group("What may be changed after a failure", {"--keep-recipe", "--no-adapt", "--skip-batches", "--dry-run"});
  help.group("Limits and hangs",
             {"--max-restarts", "--memory-limit", "--no-memory-guard", "--hang-timeout", "--stop-timeout"});
  help.group("Your trainer's own flags and checkpoints", {"--knob", "--preset", "--no-attach", "--no-observe"});
  help.group("Watching a run", {"--on-event", "--prometheus", "--local-ranks-filter", "--redirects", "--tee",
                                "--log-dir", "--log-line-prefix-template"});
  help.group(
      "So that a torchrun command line can stay as it is",
      {"--nproc-per-node", "--rdzv-endpoint", "--rdzv-id", "--rdzv-backend", "--role", "--module", "--no-python"});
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
             "start so many ranks on each node, as torchrun does: a number, gpu, cpu or auto")
      ->type_name("RANKS");
  add_parsed(app, "--run-dir", options.run_dir, parse_path,
             "keep the run's checkpoints, logs and history here (.supervise/NAME-HASH)")
      ->type_name("DIR");
  app.add_flag_callback(
      "--fresh", [&] { options.fresh = true; }, "start over instead of resuming; the earlier run is kept");
  app.add_flag("--dry-run", request.dry_run, "show which settings could be changed, and how; run nothing");
  add_parsed(app, "--max-restarts", options.max_restarts, parse_integer<int>,
             fmt::format("give up after this many restarts without progress ({})", Options{}.max_restarts))
      ->type_name("N");
  app.add_flag_callback("--no-adapt", [&] { options.adapt = false; }, "change no setting: only restart");
  app.add_flag_callback(
      "--keep-recipe", [&] { options.keep_recipe = true; },
      "allow only changes that keep each update's samples and learning rate");
  add_parsed(app, "--skip-batches", options.skip_batches, parse_integer<int>,
             "skip up to N batches that do not fit, or whose loss is NaN or infinite (0)")
      ->type_name("N");
  app.add_flag_callback(
      "--no-memory-guard", [&] { options.memory_guard = false; },
      "do not step in just before the machine's RAM runs out");
  app.add_flag_callback(
      "--no-attach", [&] { options.attach = false; },
      "take no snapshots of an unmodified trainer: resume from its own checkpoints");
  app.add_flag_callback(
      "--no-observe", [&] { options.observe = false; }, "load nothing into the trainer's Python; implies --no-attach");
  app.add_option("--preset", options.preset,
                 "use a framework's known flags and checkpoints: a name such as hf, or a .toml file")
      ->type_name("NAME");
  app.add_option_function<Words>(
         "--knob", [&](const Words& specs) { options.knobs.insert(options.knobs.end(), specs.begin(), specs.end()); },
         "name a flag that supervise may set, as ROLE=FLAG: batch=--bs, resume=--resume; repeatable")
      ->type_name("SPEC")
      ->allow_extra_args(false)
      ->take_all();
  add_parsed(app, "--memory-limit", options.memory_limit, parse_size,
             "restart the trainer when it uses more RAM than this on a node, as in 8G")
      ->type_name("SIZE");
  add_parsed(app, "--hang-timeout", options.hang_timeout, parse_duration,
             "restart the trainer after this long with no step or output, as in 10m")
      ->type_name("TIME");
  add_parsed(app, "--stop-timeout", options.stop_timeout, parse_duration,
             "how long the trainer has to save when it is told to stop (25s)")
      ->type_name("TIME");
  add_parsed(app, "--checkpoint-every", options.checkpoint_every, parse_interval,
             "how often to save: a number of steps, a time such as 5m, or auto (auto)")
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
  app.add_option("--mirror", options.mirror,
                 "copy checkpoints to a folder or bucket, and resume from it on a new machine")
      ->type_name("FOLDER|URL");
  app.add_flag_callback(
      "--standby", [&] { options.standby = true; }, "keep a Python trainer's imports loaded, for quick restarts");
  app.add_option("--on-event", options.on_event,
                 "run a shell command on each failure, restart and end, with JSON on its input")
      ->type_name("COMMAND");
  add_parsed(app, "--prometheus", options.prometheus, parse_path, "keep the run's metrics in this file, for Prometheus")
      ->type_name("FILE");
  Cluster& cluster = options.cluster;
  add_parsed(app, "--join-timeout", cluster.join_timeout, parse_duration, "how long nodes wait for each other (5m)")
      ->type_name("TIME");
  add_parsed(app, "--node-timeout", cluster.node_timeout, parse_duration,
             "count a node as lost after this long with no answer (30s)")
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
  CLI::App app("Runs a training job. When it fails, says why, changes a setting if that can help, and resumes it.",
               "supervise");
  app.option_defaults()->take_last();
  add_run_options(app, request);
  add_parsed(app, "--config", config, parse_path, "read these options from a TOML file")->type_name("FILE");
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
