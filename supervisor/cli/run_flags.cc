#include "supervisor/cli/run_flags.h"

#include <algorithm>

#include "supervisor/cli/parsing.h"
#include "supervisor/config/config_file.h"
#include "supervisor/config/values.h"

namespace supervise::cli {
namespace {

constexpr const char* exit_codes = R"(
Exit codes:
  0         finished
  75        stopped, with its state saved: run the same command again
  125       supervise itself could not go on
  126, 127  the command cannot be run, or was not found
  130       interrupted by Ctrl-C
  other     gave up: the trainer's own code, or 128 + its signal
)";

void add_run_options(CLI::App& app, Supervise& request) {
  using namespace supervisor;
  Options& options = request.options;
  add_parsed(app, "-n", options.ranks, parse_integer<int>, "start this many ranks, with torchrun's environment")
      ->type_name("RANKS");
  add_parsed(app, "--run-dir", options.run_dir, parse_path, "keep the journal, logs and checkpoints here")
      ->type_name("DIR");
  app.add_flag_callback("--fresh", [&] { options.fresh = true; }, "set the earlier run aside and start over");
  app.add_flag("--dry-run", request.dry_run, "show the knobs and the remedies, and run nothing");
  add_parsed(app, "--max-restarts", options.max_restarts, parse_integer<int>,
             fmt::format("give up after this many restarts without progress ({})", Options{}.max_restarts))
      ->type_name("N");
  app.add_flag_callback("--no-adapt", [&] { options.adapt = false; }, "restart without changing any knob");
  app.add_option("--preset", options.preset, "hf, lightning, fairseq, deepspeed, megatron, jerex or bpr")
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
  app.add_flag_callback(
      "--standby", [&] { options.standby = true; }, "keep a Python trainer's imports loaded, for quick restarts");
  app.add_option("--on-event", options.on_event, "run this on a failure, restart or end, with JSON on its input")
      ->type_name("COMMAND");
  add_parsed(app, "--prometheus", options.prometheus, parse_path, "keep the run's metrics in this textfile")
      ->type_name("FILE");
  Cluster& cluster = options.cluster;
  add_parsed(app, "--nnodes", cluster.nodes, parse_integer<int>, "the number of nodes")->type_name("N");
  add_parsed(app, "--node-rank", cluster.node_rank, parse_integer<int>, "this node's number")->type_name("N");
  app.add_option("--master-addr", cluster.master_addr, "node 0's address")->type_name("HOST");
  add_parsed(app, "--master-port", cluster.master_port, parse_integer<int>, "node 0's port")->type_name("PORT");
  app.add_option("--rdzv-id", cluster.id, "nodes join only those with the same")->type_name("NAME");
  add_parsed(app, "--join-timeout", cluster.join_timeout, parse_duration, "how long nodes wait for each other (5m)")
      ->type_name("TIME");
  add_parsed(app, "--node-timeout", cluster.node_timeout, parse_duration,
             "a node that is silent for longer is lost (30s)")
      ->type_name("TIME");
}

/// Reads the flags on top of `base`.
Request parse_flags(const Words& words, const char* description, Options base, std::filesystem::path& config) {
  Supervise request{.options = std::move(base)};
  CLI::App app(description, "supervise");
  app.footer(exit_codes)->prefix_command()->option_defaults()->take_last();
  add_run_options(app, request);
  add_parsed(app, "--config", config, parse_path, "read options, knobs and signatures from a TOML file")
      ->type_name("FILE");
  bool version = false;
  app.add_flag("--version", version, "print the version");

  const auto dashes = std::ranges::find(words, "--");
  if (auto help = parse(app, {words.begin(), dashes})) return *help;
  if (version) return Print{"supervise " SUPERVISE_VERSION "\n"};
  // The dashes may be left out before a command that cannot be taken for an option.
  request.command = app.remaining();
  if (!request.command.empty() && request.command.front().starts_with('-'))
    throw unknown_option(request.command.front(), app);
  request.command.insert(request.command.end(), dashes + (request.command.empty() && dashes != words.end() ? 1 : 0),
                         words.end());
  if (request.command.empty())
    throw Error("there is no command to run", "write `supervise -- ./train args`, or see `supervise --help`");
  return request;
}

}  // namespace

Request parse_supervise(const Words& words, const char* description) {
  std::filesystem::path config;
  Request request = parse_flags(words, description, {}, config);
  if (config.empty() || !std::holds_alternative<Supervise>(request)) return request;
  Options from_file;
  supervisor::read_config(config, from_file);
  return parse_flags(words, description, std::move(from_file), config);
}

}  // namespace supervise::cli
