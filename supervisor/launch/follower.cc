#include "supervisor/launch/follower.h"

#include <fmt/format.h>

#include <csignal>

#include "supervisor/base/exit_codes.h"
#include "supervisor/base/redactor.h"
#include "supervisor/launch/network/command_merge.h"
#include "supervisor/launch/network/secret.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr Duration vitals_period = 200ms;

fs::path run_dir_of(const Node::Program& program) {
  const fs::path& given = program.options.run_dir;
  return fs::weakly_canonical(fs::absolute(given.empty() ? default_run_dir(program.job.command) : given));
}

/// Several nodes may share a machine, so only one that knows its number can tell what its last life left.
std::string marker_prefix_of(const fs::path& run_dir, std::optional<int> node) {
  return fmt::format("{:x}.{}:", std::hash<std::string>()(run_dir), node ? std::to_string(*node) : random_hex(8));
}

/// Edited copies of the trainer's files are in the run directory, which may be mounted elsewhere on this node.
void relocate(Launch& launch, const fs::path& theirs, const fs::path& ours) {
  const std::string from = theirs / "wrap/";
  const std::string to = ours / "wrap/";
  const auto replace = [&](std::string& text) {
    for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
      text.replace(at, from.size(), to);
    }
  };
  for (std::string& word : launch.command) replace(word);
  for (auto& [name, value] : launch.environment) replace(value);
}

}  // namespace

Follower::Follower(const Node::Program& program)
    : program_(program),
      run_dir_(run_dir_of(program)),
      marker_prefix_(marker_prefix_of(run_dir_, program.options.cluster.node_rank)),
      node_(program, {.run_dir = run_dir_, .marker = marker_prefix_ + random_hex(8)}),
      scheduler_(program.options, run_dir_, node_),
      agent_(node_, run_dir_, vitals_period, [this](const Report& report) { on_report(report); }),
      uplink_(node_, program.options, run_dir_,
              {[this](const Order& order) { on_order(order); },
               [this](const Error& error, int code) { abandon(error, code); },
               [this](const std::string& what) {
                 abandon(short_of_node(what, scheduler_.is_slurm()), exit_code::stopped);
               }}) {}

int Follower::run() {
  secret_in_environment();  // One that is too short is refused at once, rather than tried again.
  node_.report_to(agent_);
  outcome_.exit_code = node_.run();
  uplink_.hang_up();
  outcome_.message = Redactor(program_.job.command)(outcome_.message);
  scheduler_.conclude(outcome_);
  return outcome_.exit_code;
}

void Follower::on_order(const Order& order) {
  if (leaving_) return;
  std::visit(Overloaded{[&](const order::Begin& begin) {
                          masters_command_ = begin.command;
                          node_.off_loop([this] {
                            clear_leftovers(marker_prefix_);
                            // Where the nodes share no disk, it holds this node's logs.
                            make_private_folder(run_dir_);
                            return [] {};
                          });
                        },
                        [&](const order::Start& next) { start(next); },
                        [&](const order::Leave& last) {
                          outcome_ = {last.exit_code, last.signal, last.message};
                          if (!last.message.empty()) {
                            node_.say(Tone::note, "from node 0: " + last.message.substr(0, last.message.find('\n')));
                          }
                          leave(last.exit_code);
                        },
                        [&](const auto&) { agent_.obey(order); }},
             order);
}

void Follower::start(order::Start order) {
  relocate(order.plan.launch, order.run_dir, run_dir_);
  std::vector<std::string>& command = order.plan.launch.command;
  command = merge_commands(masters_command_, command, program_.job.command);
  agent_.obey(order);
}

void Follower::on_report(const Report& report) {
  const auto* signalled = std::get_if<report::Signalled>(&report);
  const auto* failed = std::get_if<report::Failed>(&report);
  if (signalled != nullptr && !outcome_.signal) outcome_.signal = signalled->signal;
  if (uplink_.in_run()) return uplink_.send(report);

  if (!leaving_ && failed != nullptr) return abandon(Error(failed->problem, failed->hint), failed->exit_code);
  if (!leaving_ && signalled != nullptr) {
    return leave(signalled->signal == SIGINT ? exit_code::interrupted : exit_code::stopped);
  }
  if (leaving_ && signalled != nullptr && signalled->signal == SIGINT) agent_.obey(order::End{});
  if (leaving_ && !agent_.has_pool()) node_.quit(outcome_.exit_code);
}

void Follower::abandon(const Error& error, int code) {
  if (leaving_) return;
  outcome_.message = describe(error);
  node_.say(Tone::error, outcome_.message);
  // Without node 0 nothing can be committed. But a wrapped trainer may be able to save by itself.
  if (agent_.has_pool() && !agent_.has_workers()) {
    // A second signal might end it while it saves.
    if (!agent_.has_signalled_pool()) agent_.obey(order::Signal{SIGTERM});
    return leave(code, program_.options.stop_timeout);
  }
  leave(code);
}

void Follower::leave(int code, Duration grace) {
  leaving_ = true;
  outcome_.exit_code = code;
  uplink_.hang_up();
  agent_.has_pool() ? agent_.obey(order::End{grace}) : node_.quit(code);
}

}  // namespace supervise::supervisor
