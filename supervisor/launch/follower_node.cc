#include "supervisor/launch/follower_node.h"

#include <fmt/format.h>

#include <csignal>

#include "supervisor/base/exit_codes.h"
#include "supervisor/base/redactor.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/launch/network/secret.h"
#include "supervisor/run_dir/layout.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr Duration heartbeat_interval = 200ms;

fs::path run_dir_of(const Agent::Program& program) {
  const fs::path& given = program.options.run_dir;
  return fs::weakly_canonical(fs::absolute(given.empty() ? default_run_dir(program.job.command) : given));
}

/// Several nodes may share a machine, so only one that knows its number can tell what its last life left.
std::string marker_prefix_of(const fs::path& run_dir, std::optional<int> node) {
  return fmt::format("{:x}.{}:", std::hash<std::string>()(run_dir), node ? std::to_string(*node) : random_hex(8));
}

/// A setting may name a copy in the run directory, which may be mounted elsewhere on this node.
void relocate(order::Start& start, const fs::path& run_dir) {
  const std::string theirs = start.run_dir / wrap_name / "";
  for (Setting& setting : start.settings) {
    if (setting.value && setting.value->starts_with(theirs))
      setting.value->replace(0, theirs.size(), run_dir / wrap_name / "");
  }
}

}  // namespace

FollowerNode::FollowerNode(const Agent::Program& program)
    : program_(program),
      run_dir_(run_dir_of(program)),
      marker_prefix_(marker_prefix_of(run_dir_, program.options.cluster.node_rank)),
      agent_(program, {.run_dir = run_dir_,
                       .marker = marker_prefix_ + random_hex(8),
                       .heartbeat_interval = heartbeat_interval,
                       .report = [this](const Report& report) { on_report(report); }}),
      scheduler_(program.options, run_dir_, agent_),
      uplink_(agent_, program.options, run_dir_,
              {.on_message = [this](const ToFollower& message) { on_message(message); },
               .on_failed = [this](const Error& error, int code) { abandon(error, code); },
               .on_lost =
                   [this](const std::string& what) {
                     abandon(short_of_node(what, scheduler_.is_slurm()), exit_code::stopped);
                   },
               .on_vacant =
                   [this](Descriptor listener) {
                     if (!leaving_) vacant_port_ = std::move(listener);
                     agent_.quit(0);
                   }}) {}

std::variant<int, Descriptor> FollowerNode::run() {
  secret_in_environment();  // One that is too short is refused at once, rather than tried again.
  outcome_.exit_code = agent_.run();
  uplink_.hang_up();
  if (vacant_port_) return std::move(vacant_port_);
  outcome_.message = Redactor(program_.job.command)(outcome_.message);
  // A requeue would end the whole job.
  if (!run_goes_on_) scheduler_.conclude(outcome_);
  return outcome_.exit_code;
}

void FollowerNode::on_message(const ToFollower& message) {
  if (leaving_) return;
  if (const auto* delivery = std::get_if<to_follower::Deliver>(&message)) return obey(delivery->order);
  if (const auto* last = std::get_if<to_follower::Leave>(&message)) {
    outcome_ = {last->exit_code, last->signal, last->text};
    run_goes_on_ = last->run_goes_on;
    if (!last->text.empty())
      agent_.say(Tone::note, (program_.options.cluster.task ? "from task 0: " : "from node 0: ") +
                                 last->text.substr(0, last->text.find('\n')));
    return leave(last->exit_code);
  }
  if (!std::holds_alternative<to_follower::Begin>(message)) return;
  agent_.off_loop([this] {
    clear_leftovers(marker_prefix_);
    // Where the nodes share no disk, it holds this node's logs.
    make_private_folder(run_dir_);
    return [] {};
  });
}

void FollowerNode::obey(Order order) {
  if (const auto* notice = std::get_if<order::Notify>(&order)) return agent_.say(Tone::note, notice->text);
  if (auto* start = std::get_if<order::Start>(&order)) {
    relocate(*start, run_dir_);
    pool_signalled_ = false;
  }
  pool_signalled_ |= std::holds_alternative<order::Signal>(order);
  agent_.obey(order);
}

void FollowerNode::on_report(const Report& report) {
  const auto* signalled = std::get_if<report::Signalled>(&report);
  const auto* failed = std::get_if<report::Failed>(&report);
  if (signalled != nullptr && !outcome_.signal) outcome_.signal = signalled->signal;
  if (uplink_.in_run()) return uplink_.send(report);

  if (!leaving_ && failed != nullptr) return abandon(Error(failed->problem, failed->hint), failed->exit_code);
  if (!leaving_ && signalled != nullptr) {
    return leave(exit_code::for_stop(signalled->signal));
  }
  if (leaving_ && signalled != nullptr && signalled->signal == SIGINT) agent_.obey(order::End{});
  if (leaving_ && !agent_.pool_lives()) agent_.quit(outcome_.exit_code);
}

void FollowerNode::abandon(const Error& error, int code) {
  if (leaving_) return;
  outcome_.message = describe(error);
  agent_.say(Tone::error, outcome_.message);
  // Without the head node nothing can be committed. But a wrapped trainer may be able to save by itself.
  if (agent_.pool_lives() && !agent_.has_workers()) {
    // A second signal might end it while it saves.
    if (!pool_signalled_) agent_.obey(order::Signal{SIGTERM});
    return leave(code, program_.options.stop_timeout);
  }
  leave(code);
}

void FollowerNode::leave(int code, Duration grace) {
  leaving_ = true;
  outcome_.exit_code = code;
  uplink_.hang_up();
  // A pool that is still starting may be stuck on the disk. The OrphanKiller ends what it has of ranks.
  agent_.pool_lives() ? agent_.obey(order::End{grace}) : agent_.quit(code);
}

}  // namespace supervise::supervisor
