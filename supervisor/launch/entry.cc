#include "supervisor/launch/entry.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdio>

#include "policies/diagnosis/diagnose.h"
#include "supervise/run.h"
#include "supervisor/agent/current_error.h"
#include "supervisor/agent/output/routing.h"
#include "supervisor/agent/writer/writer.h"
#include "supervisor/base/errors.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/base/redactor.h"
#include "supervisor/launch/follower_node.h"
#include "supervisor/launch/head_node.h"
#include "supervisor/launch/network/tcp.h"
#include "supervisor/launch/scheduler/kubernetes.h"
#include "supervisor/launch/scheduler/placement.h"
#include "supervisor/launch/scheduler/submitit.h"

namespace supervise {
namespace supervisor {
namespace {

constexpr int max_ranks = 1024;
constexpr int max_nodes = 4096;
constexpr int last_port = 65535;
constexpr std::size_t max_id = 256;

void require(bool holds, std::string_view flag, std::string_view rule) {
  if (!holds) throw Error(fmt::format("{} must be {}", flag, rule), "see `supervise --help`");
}

void validate_cluster(const Cluster& cluster) {
  const auto in_host_name = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view(".-_:%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  const std::string& host = cluster.master_addr;
  require(!cluster.nodes || (*cluster.nodes >= 1 && *cluster.nodes <= max_nodes), "--nnodes",
          fmt::format("from 1 to {}", max_nodes));
  require(!cluster.min_nodes || (*cluster.min_nodes >= 1 && cluster.min_nodes <= cluster.nodes), "--nnodes",
          "a range from 1 up, with the smaller number first");
  require(cluster.node_rank.value_or(0) >= 0, "--node-rank", "0 or more");
  require(std::ranges::all_of(host, in_host_name) && std::ranges::count(host, ':') != 1, "--master-addr",
          fmt::format("one host name or address, with no port, not '{}'", host));
  require(cluster.master_port.value_or(0) >= 0 && cluster.master_port.value_or(0) <= last_port, "--master-port",
          fmt::format("from 1 to {}", last_port));
  require(cluster.id.size() <= max_id, "--rdzv-id", fmt::format("at most {} bytes long", max_id));
  require(cluster.join_timeout.count() > 0, "--join-timeout", "more than 0");
  require(cluster.node_timeout.count() > 0, "--node-timeout", "more than 0");
}

int launch(const Job& job, const Options& given) try {
  heed_signals_as_init();
  validate(given);
  if (job.command.empty()) throw Error("there is no command to run", "write it after `--`: supervise -- ./train args");
  // Before anything is created for it.
  if (job.program.empty()) find_program(job.command.front());
  const Options options = placed(given, job.command);
  const WrappedCommand wrapped(job.command, options);
  make_log_dir(options.logs);
  SubmititJob::claim_result(job.command);
  const ProcessSetup process;
  const Agent::Program program{job, options, wrapped, process};
  if (options.cluster.nodes == 1) return HeadNode(program).run();
  auto listener = listen_if_master(options.cluster);
  if (!listener) {
    auto end = FollowerNode(program).run();
    if (const int* code = std::get_if<int>(&end)) return *code;
    listener = std::get<Descriptor>(std::move(end));
  }
  return HeadNode(program, std::move(listener)).run();
} catch (const std::exception&) {
  return report_current_error();
}

/// For a rank of a program that embeds the supervisor, which may have been started by another one.
void warn_of_unused(const Options& options) {
  const bool first =
      environment("RANK").value_or("0") == "0" && environment("TORCHELASTIC_RESTART_COUNT").value_or("0") == "0";
  if (!first || (!options.ranks && options.run_dir.empty())) return;
  std::error_code unknown;
  if (std::filesystem::equivalent("/proc/self/exe", fmt::format("/proc/{}/exe", ::getppid()), unknown) || unknown)
    return;
  write_all(STDERR_FILENO,
            "supervise: warning: the program's own Options, such as ranks and run_dir, are not used under `supervise`\n"
            "  hint: give them as flags, such as -n and --run-dir, or run the program by itself\n");
}

int run_as_rank(const std::function<int()>& train) {
  try {
    return train();
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    fmt::print(stderr, "error: {}\n", ours != nullptr ? describe(*ours) : error.what());
    return exit_code::failed;
  }
}

}  // namespace

std::optional<int> serve_as_writer() {
  const auto run_dir = environment(writer_variable);
  return run_dir ? std::optional(run_writer(*run_dir, environment(owner_folder_variable))) : std::nullopt;
}

void validate(const Options& options) {
  const auto* steps = std::get_if<Steps>(&options.checkpoint_every);
  const auto* time = std::get_if<std::chrono::milliseconds>(&options.checkpoint_every);
  require(!options.ranks || (*options.ranks >= 1 && *options.ranks <= max_ranks), "-n",
          fmt::format("from 1 to {}", max_ranks));
  require(options.max_restarts >= 0, "--max-restarts", "0 or more");
  require(options.skip_batches >= 0, "--skip-batches", "0 or more");
  require(options.skip_batches == 0 || !options.keep_recipe, "--skip-batches",
          "0 under --keep-recipe, since a skipped batch changes the results");
  require(!options.memory_limit || *options.memory_limit >= 1 << 20, "--memory-limit",
          "at least 1M; give it a unit, as in 8G");
  require(!options.hang_timeout || options.hang_timeout->count() > 0, "--hang-timeout", "more than 0");
  require(options.stop_timeout.count() >= 0, "--stop-timeout", "0 or more");
  require((steps == nullptr || steps->count > 0) && (time == nullptr || time->count() > 0), "--checkpoint-every",
          "more than 0");
  require(options.keep.last >= 1, "--keep-last", "1 or more");
  require(options.keep.every >= 0, "--keep-every", "0 or more");
  require(!options.prometheus.has_relative_path() || options.prometheus.has_filename(), "--prometheus",
          "a file, not a folder");
  validate_cluster(options.cluster);
  const Routing checks_the_log_flags(options);
  for (const Signature& signature : options.signatures) policies::validate(signature);
}

int run_command(const std::vector<std::string>& command, const Options& options) {
  return launch({.command = command, .writer_arguments = {"supervise-writer"}}, options);
}

int report_current_error() {
  const auto [error, code] = current_error();
  const std::string message = Redactor(own_command())(describe(error));
  write_all(STDERR_FILENO, fmt::format("supervise: {}\n", message));
  write_termination_message(message);
  return code;
}

}  // namespace supervisor

int run(int argc, char** argv, const Options& options, const std::function<int()>& train) {
  if (const auto code = supervisor::serve_as_writer()) return *code;
  if (supervisor::environment(supervisor::socket_variable)) {
    supervisor::warn_of_unused(options);
    return supervisor::run_as_rank(train);
  }
  const std::vector<std::string> command(argv, argv + argc);
  std::error_code unresolved;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", unresolved);
  return supervisor::launch({command, self, command}, options);
}

int run(int argc, char** argv, const Options& options, const std::function<int(int, char**)>& train) {
  return run(argc, argv, options, std::function<int()>([&] { return train(argc, argv); }));
}

int run(const std::vector<std::string>& command, const Options& options) {
  if (const auto code = supervisor::serve_as_writer()) return *code;
  return supervisor::launch({.command = command, .writer_arguments = supervisor::own_command()}, options);
}

}  // namespace supervise
