#include "supervisor/cli/torchrun.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "policies/knobs/spelling.h"
#include "supervisor/agent/processes/launchers.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/base/config/ranks.h"
#include "supervisor/base/config/values.h"
#include "supervisor/base/system.h"

namespace supervise::cli {
namespace {

using supervisor::environment;

constexpr int c10d_port = 29400;
constexpr const char* logs_hint = "leave it out: all output is kept in RUN_DIR/attempts/N/rank-R.log";
constexpr const char* plain_hint = "leave it out; docs/clusters.md lists how this differs from torchrun";

struct Unsupported {
  const char* names;
  const char* default_value;  ///< torchrun's default, which is accepted. Null for a switch.
  const char* hint;
};

constexpr std::array unsupported{
    Unsupported{"--duplicate-stdout-filters", "", logs_hint},
    Unsupported{"--duplicate-stderr-filters", "", logs_hint},
    Unsupported{"--logs-specs", "", logs_hint},
    Unsupported{"--event-log-handler", "null", "leave it out: see --on-event, and RUN_DIR/events.jsonl"},
    Unsupported{"--numa-binding", "", "leave it out, or start each rank through numactl"},
    Unsupported{"--signals-to-handle", "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
                "leave it out: every signal that would be fatal saves and stops"},
    Unsupported{"--print-completion", "", plain_hint},
    Unsupported{"--run-path", nullptr, "leave it out: the script is run as `python SCRIPT`"},
    Unsupported{"--virtual-local-rank", nullptr, "leave it out, and choose the device by LOCAL_RANK"},
};

bool is_dynamic(const std::string& backend) {
  if (backend == "c10d" || backend == "static") return backend == "c10d";
  throw Error(fmt::format("'{}' is not supported", backend), "use c10d or static: the nodes meet at node 0");
}

std::string parse_host(const std::string& text) {
  const std::string host(policies::trimmed(text));
  if (host.empty()) throw Error("the host is empty", "is a shell variable unset?");
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

void read_endpoint(const std::string& text, Cluster& cluster) try {
  const std::size_t colon = text.ends_with(']') ? std::string::npos : text.rfind(':');
  cluster.master_addr = parse_host(text.substr(0, colon));
  if (colon != std::string::npos) cluster.master_port = parse_integer<std::uint16_t>(text.substr(colon + 1));
} catch (const Error& error) {
  throw Error(fmt::format("--rdzv-endpoint: {}", error.what()), "write HOST or HOST:PORT, with IPv6 in brackets");
}

/// torchrun's keys that tune its own store and keep-alives, of which we have none.
constexpr std::array ignored_settings{
    "close_timeout", "heartbeat_timeout", "keep_alive_interval", "keep_alive_max_attempt",
    "rank",          "read_timeout",      "store_type"};

bool parse_is_host(const std::string& text) {
  const std::string word = policies::lower_case(policies::trimmed(text));
  if (std::ranges::count(std::array{"1", "true", "t", "yes", "y"}, word) > 0) return true;
  if (std::ranges::count(std::array{"0", "false", "f", "no", "n"}, word) > 0) return false;
  throw Error(fmt::format("is_host is '{}'", text), "give it 1 on node 0, and 0 elsewhere");
}

/// Whether `auto` is the default that a PyTorchJob gives to every pod. Its WORLD_SIZE then counts the pods, and a plain
/// `python train.py` would be one rank in each.
bool is_pytorch_job_default(const std::string& ranks) {
  return ranks == "auto" && environment("WORLD_SIZE") && environment("WORLD_SIZE") == environment("PET_NNODES");
}

std::string python() {
  if (const auto chosen = environment("PYTHON_EXEC")) return *chosen;
  try {
    supervisor::find_program("python");
    return "python";
  } catch (const supervisor::CannotRun&) {
    return "python3";
  }
}

}  // namespace

TorchrunFlags::TorchrunFlags(CLI::App& app, Options& options) : app_(app), options_(options) {
  const auto ours = std::ssize(app.get_options());
  add_placement();
  add_logs();
  add_others();
  flags_ = app.get_options([](const CLI::Option*) { return true; });
  flags_.erase(flags_.begin(), flags_.begin() + ours);
}

void TorchrunFlags::add_placement() {
  Cluster& cluster = options_.cluster;
  add_parsed(app_, "--nproc-per-node", options_.ranks, supervisor::parse_ranks, "the same as -n")
      ->type_name("RANKS")
      ->excludes("-n");
  const auto with_nodes = [&cluster](const std::string& text) {
    Cluster sized = cluster;
    supervisor::read_nodes(text, sized);
    return sized;
  };
  add_parsed(app_, "--nnodes", cluster, with_nodes,
             "the number of nodes, or MIN:MAX to go on when some are lost (1, or as srun says)")
      ->type_name("N");
  add_parsed(app_, "--node-rank", cluster.node_rank, parse_integer<int>, "this node's number, from 0")->type_name("N");
  add_parsed(app_, "--master-addr", cluster.master_addr, parse_host, "node 0's address")->type_name("HOST");
  add_parsed(app_, "--master-port", cluster.master_port, parse_integer<int>, "the port on which node 0 listens")
      ->type_name("PORT");
  add_parsed(app_, "--local-addr", cluster.local_addr, parse_host,
             "the address at which the other nodes reach this one")
      ->type_name("HOST");
  app_.add_option("--rdzv-endpoint", endpoint_, "--master-addr and --master-port in one")->type_name("HOST:PORT");
  app_.add_option("--rdzv-id", cluster.id, "the job's name: only nodes with the same name join each other")
      ->type_name("NAME");
  add_parsed(app_, "--rdzv-backend", dynamic_, is_dynamic, "static, or c10d to number the nodes without --node-rank")
      ->type_name("NAME");
  app_.add_flag("--standalone", standalone_, "use this node alone");
}

void TorchrunFlags::add_logs() {
  Logs& logs = options_.logs;
  const auto as_is = [](const std::string& text) { return text; };
  add_parsed(app_, "--log-dir", logs.dir, as_is, "also write redirected output here, as torchrun does")
      ->type_name("DIR");
  add_parsed(app_, "-r,--redirects", logs.redirects, as_is,
             "keep output off the console: 1 stdout, 2 stderr, 3 both; by rank, 0:1,1:3")
      ->type_name("STREAMS");
  add_parsed(app_, "-t,--tee", logs.tee, as_is, "like --redirects, but also show the output, with a prefix")
      ->type_name("STREAMS");
  add_parsed(app_, "--local-ranks-filter", logs.local_ranks_filter, as_is,
             "show the output of only these local ranks, as in 0,1")
      ->type_name("RANKS");
  add_parsed(app_, "--log-line-prefix-template", logs.line_prefix_template, as_is,
             "the prefix that --tee puts before each line")
      ->type_name("TEXT");
  add_parsed(app_, "--role", options_.role, as_is, "the ranks' ROLE_NAME (default)")->type_name("NAME");
}

void TorchrunFlags::read_settings(const std::string& settings) try {
  Cluster& cluster = options_.cluster;
  for (const std::string& setting : policies::split(settings, ',')) {
    const std::size_t equals = setting.find('=');
    const std::string key(policies::trimmed(setting.substr(0, equals)));
    if (key.empty()) continue;
    if (equals == std::string::npos) throw Error(fmt::format("'{}' has no value", setting), "write KEY=VALUE");
    const std::string value = setting.substr(equals + 1);
    if (key == "timeout" || key == "join_timeout") {
      // PET_RDZV_CONF does not override our own flag.
      if (app_.count("--join-timeout") == 0) cluster.join_timeout = supervisor::parse_duration(value);
    } else if (key == "last_call_timeout") {
      cluster.last_call_timeout = supervisor::parse_duration(value);
    } else if (key == "is_host") {
      is_host_ = parse_is_host(value);
    } else if (std::ranges::count(ignored_settings, key) == 0) {
      throw Error(fmt::format("'{}' is not supported", setting),
                  "leave it out; docs/clusters.md lists the keys, which are those of c10d and static");
    }
  }
} catch (const Error& error) {
  throw Error(fmt::format("--rdzv-conf: {}", error.what()), error.hint());
}

void TorchrunFlags::add_others() {
  app_.add_flag("-m,--module", module_, "the command is a Python module");
  app_.add_flag("--no-python", no_python_, "the command is a program, even if it ends in .py");
  // The help leaves out the flags with no group.
  app_.add_option_function<std::string>("--rdzv-conf", [this](const std::string& text) { read_settings(text); })
      ->group("");
  add_parsed(app_, "--shutdown-timeout", options_.stop_timeout, supervisor::parse_duration, "")->group("");
  // These two are accepted and ignored: we see a rank's death without polling, and torchrun itself uses the start
  // method only for functions.
  for (const char* name : {"--monitor-interval", "--start-method"})
    app_.add_option_function<std::string>(name, [](const std::string&) {})->group("");
  for (const Unsupported& flag : unsupported) {
    const auto refuse = [&flag] {
      throw Error(fmt::format("torchrun's {} is not supported", policies::split(flag.names, ',').back()), flag.hint);
    };
    const auto check = [&flag, refuse](const std::string& value) {
      if (value != flag.default_value) refuse();
    };
    (flag.default_value == nullptr ? app_.add_flag_callback(flag.names, refuse)
                                   : app_.add_option_function<std::string>(flag.names, check))
        ->group("");
  }
}

std::string TorchrunFlags::canonical_name(std::string name) const {
  if (!name.starts_with("--")) return name;
  std::string dashed = name;
  std::ranges::replace(dashed, '_', '-');
  if (app_.get_option_no_throw(dashed) != nullptr) return dashed;
  const auto matches = app_.get_options([&](const CLI::Option* flag) {
    return !flag->get_lnames().empty() && flag->get_lnames().front().starts_with(dashed.substr(2));
  });
  const bool abbreviates = matches.size() == 1 && std::ranges::count(flags_, matches.front()) > 0;
  return abbreviates ? "--" + matches.front()->get_lnames().front() : name;
}

bool TorchrunFlags::any_given() const {
  return std::ranges::any_of(flags_, [](const CLI::Option* flag) { return flag->count() > 0; });
}

/// Kubeflow sets PET_NPROC_PER_NODE for every command, also for a launcher or a script that starts the ranks itself. So
/// it counts only for a command that is seen to be one rank.
bool TorchrunFlags::takes_ranks_from(const std::string& value, const Words& command) const {
  if (module_ || no_python_) return true;
  if (supervisor::kind_of_command(command) != supervisor::CommandKind::one_rank) {
    fmt::print(stderr,
               "supervise: the command may start its own ranks, so it runs once, and PET_NPROC_PER_NODE={0} is left to "
               "it\n  hint: if it is one rank, give -n {0}\n",
               value);
    return false;
  }
  // A bare script stands where torchrun stood, for which `auto` is meant.
  if (command.front().ends_with(".py") || !is_pytorch_job_default(value)) return true;
  const int gpus = supervisor::count_gpus();
  if (gpus > 1) {
    fmt::print(stderr,
               "supervise: warning: PET_NPROC_PER_NODE=auto starts {} ranks in this pod, where the command alone would "
               "be one\n  hint: give -n 1 to keep the job's WORLD_SIZE, or -n gpu to go on without this warning\n",
               gpus);
  }
  return gpus > 0;
}

void TorchrunFlags::read_variables(const Words& command) {
  const auto given = [this](const char* name) { return app_.count(name) > 0; };
  std::vector<CLI::Option*> flags = flags_;
  flags.push_back(app_.get_option("--max-restarts"));
  // --nproc-per-node goes last, since PET_MODULE and PET_NO_PYTHON say what the command is.
  std::ranges::rotate(flags, std::ranges::find(flags, app_.get_option("--nproc-per-node")) + 1);
  for (CLI::Option* flag : flags) {
    const std::string name = policies::plain_name(flag->get_lnames().front());
    std::string variable = "PET_" + name;
    std::ranges::transform(variable, variable.begin(), [](unsigned char c) { return std::toupper(c); });
    const std::string value(policies::trimmed(environment(variable.c_str()).value_or("")));
    const bool overridden = flag->count() > 0 || (name == "nproc_per_node" && given("-n")) ||
                            (name == "shutdown_timeout" && given("--stop-timeout"));
    if (value.empty() || overridden) continue;
    if (name == "nproc_per_node" && !takes_ranks_from(value, command)) continue;
    try {
      const bool is_switch = flag->get_expected_max() == 0;
      if (is_switch && parse_integer<int>(value) == 0) continue;
      flag->add_result(is_switch ? "true" : value);
      flag->run_callback();
    } catch (const Error& error) {
      throw Error(fmt::format("{} (from {})", error.what(), variable), error.hint());
    }
  }
}

void TorchrunFlags::resolve_placement() {
  Cluster& cluster = options_.cluster;
  if (standalone_) {
    if (app_.count("--nnodes") > 0 && cluster.min_nodes.value_or(*cluster.nodes) != 1)
      throw Error("--standalone is for one node, but --nnodes is not 1", "leave one of them out");
    cluster = {.nodes = 1, .requeue = cluster.requeue};
    return;
  }
  // With c10d, torchrun ignores --node-rank. Scripts rely on that: `srun torchrun --node-rank $SLURM_PROCID` gives
  // every node a 0.
  if (dynamic_) cluster.node_rank = is_host_ ? std::optional(0) : std::nullopt;
  const std::string endpoint(policies::trimmed(endpoint_));
  if (endpoint.empty()) return;
  if (dynamic_) cluster.master_port = c10d_port;
  read_endpoint(endpoint, cluster);
}

void TorchrunFlags::finish(Words& command, bool dashes) {
  const bool flagged = any_given();
  if (!supervisor::runs_torchrun(command)) read_variables(command);
  if (std::string& prefix = options_.logs.line_prefix_template; prefix.empty())
    prefix = environment("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE").value_or("");
  resolve_placement();
  if (module_ && no_python_) throw Error("-m and --no-python contradict each other", "leave one of them out");
  const bool is_script = command.front().ends_with(".py") && !no_python_ && (!dashes || flagged);
  if (module_) command.insert(command.begin(), "-m");
  if (module_ || is_script) command.insert(command.begin(), python());
  // torchrun starts one rank unless it is told otherwise.
  // An elastic PyTorchJob may leave that number out too, and sets no RANK by which the command could go.
  const bool needs_rank =
      !flagged && dynamic_ && supervisor::kind_of_command(command) == supervisor::CommandKind::one_rank;
  if (module_ || is_script || no_python_ || (flagged && !dashes) || needs_rank)
    options_.ranks = options_.ranks.value_or(1);
}

}  // namespace supervise::cli
