#include "supervisor/launch/owner.h"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>

#include "supervisor/base/exit_codes.h"
#include "supervisor/base/redactor.h"
#include "supervisor/launch/network/secret.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/launch/monitoring/event_runner.h"
#include "supervisor/agent/wrap/files/stand_in.h"

namespace supervise::supervisor {
namespace {

constexpr Duration time_to_remake_output_folder = std::chrono::seconds(10);

std::int64_t as_knob_value(rlim_t limit) { return static_cast<std::int64_t>(std::min<rlim_t>(limit, rlim_t{1} << 20)); }

}  // namespace

Owner::Owner(const Node::Program& program, std::optional<Descriptor> listener)
    : program_(program),
      directory_(program.options.run_dir, program.job.command),
      event_runner_(event_runner::start(program.options.on_event)),
      node_(program, {.run_dir = directory_.path(),
                      .marker = directory_.identity() + ':' + random_hex(8),
                      .fence = directory_.fence()}),
      scheduler_(program.options, directory_.path(), node_),
      listener_(std::move(listener)) {}

int Owner::run() {
  if (std::filesystem::exists(directory_.path() / journal_name)) clear_leftovers(directory_.identity() + ':');
  if (listener_) {
    gather_nodes();
  } else {
    begin(NodeMap::alone(program_.options.ranks), node_);
    node_.report_to(*loop_);
  }
  outcome_.exit_code = node_.run();
  // After a takeover, the links are the new owner's.
  if (std::error_code gone; std::filesystem::exists(directory_.fence(), gone)) remove_stand_in_links(directory_.path());
  outcome_.message = Redactor(program_.job.command)(outcome_.message);
  if (roster_) roster_->dismiss({outcome_.exit_code, outcome_.signal, outcome_.message});
  if (observers_) observers_->finish();
  scheduler_.conclude(outcome_);
  return outcome_.exit_code;
}

void Owner::gather_nodes() {
  roster_.emplace(node_.events(), std::move(*listener_), program_.options, establish_secret(directory_.path()),
                  Roster::Handlers{.on_slow = [this](const std::string& text) { say(Tone::note, text); },
                                   .on_timeout = [this](const Error& error) { abandon(error, exit_code::stopped); },
                                   .on_gathered = [this](const NodeMap& node_map) { on_gathered(node_map); },
                                   .on_report =
                                       [this](int node, Report report) {
                                         if (loop_) leader_->on_report(node, std::move(report));
                                       },
                                   .on_lost =
                                       [this](const NodeLoss& loss) {
                                         if (loop_) leader_->on_lost(loss);
                                       }});
}

void Owner::on_gathered(const NodeMap& node_map) try {
  for (int node = 1; node < node_map.nodes(); ++node) {
    roster_->send(node, order::Begin{host_name(), program_.job.command});
  }
  begin(node_map, leader_.emplace(node_, *roster_, node_map, directory_.path()));
  leader_->report_to(*loop_);
} catch (const std::exception&) {
  const auto [error, code] = current_error();
  abandon(error, code);
}

void Owner::abandon(const Error& error, int code) {
  say(Tone::error, describe(error));
  exit(code);
}

void Owner::begin(const NodeMap& node_map, PoolCommands& pool) {
  const Options& options = program_.options;
  const rlimit& open_files = program_.process.open_files();
  KnobSet knobs({.command = program_.wrapped.knobs(),
                 .ranks = options.ranks,
                 .allows_fewer_ranks = program_.wrapped.allows_fewer_ranks() && node_map.uniform(),
                 .open_files = as_knob_value(open_files.rlim_cur),
                 .most_open_files = as_knob_value(open_files.rlim_max)});
  directory_.open(scheduler_.starts_fresh(), knobs.given(), options.keep, node_map.nodes());
  if (options.run_dir.empty() || scheduler_.is_slurm()) say(Tone::note, "the run directory is " + directory_.name());
  for (const std::string& note : directory_.notes()) say(Tone::note, note);

  observers_.emplace(program_, directory_.path(), node_, std::move(event_runner_));
  observers_->on_event(*directory_.history().started, directory_.history());
  loop_.emplace(Run{options, directory_.name(), directory_.history(), node_map, *this, pool, scheduler_.is_slurm()},
                directory_.path(), std::move(knobs));
  loop_->start();
}

void Owner::say(Tone tone, const std::string& text) {
  node_.say(tone, text);
  if (tone == Tone::error) outcome_.message = text;
}

void Owner::recreate_directory_if_gone() {
  if (const auto warning = directory_.recreate_if_gone()) node_.say(Tone::warning, *warning);
  gone_since_.reset();
}

void Owner::append(const Event& event) try { directory_.record(event); } catch (const RunDirectoryGone&) {
  recreate_directory_if_gone();
  directory_.record(event);
}

void Owner::record(const Event& event) {
  if (const auto* stopping = std::get_if<event::Stopping>(&event)) outcome_.signal = stopping->signal;
  node_.background().run([this, event] {
    try {
      append(event);
      journal_behind_ = false;
    } catch (const Superseded&) {
      node_.report_current_exception();
    } catch (const Error&) {
      node_.report_current_exception();
    } catch (const std::system_error& error) {
      if (!std::exchange(journal_behind_, true))
        node_.say(Tone::warning, fmt::format("the journal is behind: {}", error.what()));
    }
  });
  observers_->on_event(event, loop_->history());
}

std::optional<Live> Owner::exchange_unwritten(std::optional<Live> live) {
  const std::scoped_lock lock(unwritten_mutex_);
  return std::exchange(unwritten_, std::move(live));
}

void Owner::publish(const Live& live) {
  observers_->on_live(live, loop_->history());
  // On a slow disk a newer one takes the place of one that waits, so the last is never lost.
  if (exchange_unwritten(live)) return;
  // A Worker needs the directory for its next checkpoint. A wrapped trainer does not, and may be deleting it in order
  // to make it anew, which would fail if we made it first.
  const Duration patience = loop_->history().linked ? Duration{} : time_to_remake_output_folder;
  node_.off_loop([this, patience] {
    write_unwritten(patience);
    return [] {};
  });
}

void Owner::write_unwritten(Duration patience) try {
  const Live newest = exchange_unwritten(std::nullopt).value();
  if (!directory_.is_gone()) {
    gone_since_.reset();
  } else if (gone_since_ = gone_since_.value_or(now()); now() - *gone_since_ >= patience) {
    recreate_directory_if_gone();
  }
  directory_.file_system().check();
  write_live(directory_.path(), newest);
} catch (const Superseded&) {
  throw;
} catch (const std::system_error&) {
  // The directory is still gone. The next event will try again, and will say so if it cannot be journalled.
  return;
}

}  // namespace supervise::supervisor
