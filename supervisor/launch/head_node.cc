#include "supervisor/launch/head_node.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/scope_exit.hpp>
#include <csignal>
#include <system_error>

#include "policies/knobs/knob_spec.h"
#include "supervisor/agent/processes/rank_environment.h"
#include "supervisor/agent/wrap/files/stand_in.h"
#include "supervisor/base/errors.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/base/redactor.h"
#include "supervisor/launch/monitoring/event_runner.h"
#include "supervisor/launch/network/secret.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

constexpr Duration time_to_remake_output_folder = std::chrono::seconds(10);

std::int64_t as_knob_value(rlim_t limit) { return static_cast<std::int64_t>(std::min<rlim_t>(limit, rlim_t{1} << 20)); }

}  // namespace

HeadNode::HeadNode(const Agent::Program& program, std::optional<Descriptor> listener)
    : program_(program),
      directory_(program.options.run_dir, program.job.command),
      event_runner_(event_runner::start(program.options.on_event)),
      mirror_process_(program.options.mirror.empty() ? nullptr
                                                     : std::make_unique<mirror::Process>(program, directory_)),
      agent_(program, {.run_dir = directory_.path(),
                       .marker = directory_.identity() + ':' + random_hex(8),
                       .owner_folder = directory_.owner_folder(),
                       .report = [this](Report report) { on_report(head_node, std::move(report)); }}),
      scheduler_(program.options, directory_.path(), agent_),
      listener_(std::move(listener)) {
  if (mirror_process_) mirror_.emplace(*mirror_process_, agent_, program.options.stop_timeout);
}

int HeadNode::run() {
  if (std::filesystem::exists(directory_.path() / journal_name)) clear_leftovers(directory_.identity() + ':');
  if (listener_) {
    roster_.emplace(agent_.events(), std::move(*listener_), program_.options, establish_secret(directory_.path()),
                    Roster::Handlers{.on_slow = [this](const std::string& text) { say(Tone::note, text); },
                                     .on_timeout = [this](const Error& error) { abandon(error, exit_code::stopped); },
                                     .on_gathered = [this](const Membership& nodes) { on_gathered(nodes); },
                                     .on_report = [this](int node, Report one) { on_report(node, std::move(one)); }});
  } else {
    on_gathered(Membership({{head_node, host_name(), program_.options.ranks.value_or(1)}}));
  }
  outcome_.exit_code = agent_.run();
  if (mirror_) {
    mirror_process_->kill();
    mirror_->record_shortfall(directory_.path(), history_);
    if (outcome_.message.empty()) outcome_.message = mirror_->shortfall();
  }

  // After a takeover, the links are the new owner's.
  if (std::error_code gone; std::filesystem::exists(directory_.owner_folder(), gone))
    remove_stand_in_links(directory_.path());
  outcome_.message = Redactor(program_.job.command)(outcome_.message);
  if (roster_) roster_->dismiss({outcome_.exit_code, outcome_.signal, outcome_.message});
  if (observers_) observers_->finish();
  scheduler_.conclude(outcome_);
  return outcome_.exit_code;
}

void HeadNode::on_gathered(const Membership& nodes) {
  if (!mirror_) return open_run(nodes);
  state_ = State::consulting_mirror;
  agent_.off_loop([this, nodes] {
    return [this, nodes, fresh = scheduler_.starts_fresh()] {
      const auto on_opened = [this, nodes](mirror::Client::Opened opened) {
        if (state_ == State::consulting_mirror) open_run(nodes, opened);
      };
      if (state_ != State::consulting_mirror) return;
      mirror_->open(fresh, {on_opened, [this](const Error& error) { abandon(error, exit_code::own_error); }});
    };
  });
}

void HeadNode::open_run(const Membership& nodes, std::optional<mirror::Client::Opened> mirrored) {
  state_ = State::opening;
  const rlimit& open_files = program_.process.open_files();
  const auto vouches_for_batch = [](const std::string& text) {
    const policies::KnobSpec spec = policies::parse_knob_spec(text);
    return spec.role == Role::batch && spec.changes_results == false;
  };
  const KnobSet knobs({.command = program_.wrapped.knobs(),
                       .ranks = program_.options.ranks,
                       .allows_fewer_ranks = program_.wrapped.allows_fewer_ranks() && nodes.uniform(),
                       .vouches_for_batch = std::ranges::any_of(program_.options.knobs, vouches_for_batch),
                       .may_expand_segments = may_expand_segments(own_environment()),
                       .open_files = as_knob_value(open_files.rlim_cur),
                       .max_open_files = as_knob_value(open_files.rlim_max)});
  agent_.off_loop([this, nodes, knobs, mirrored] {
    if (mirrored && mirrored->restored) directory_.keep_finished_run();
    directory_.open(mirrored ? mirrored->fresh : scheduler_.starts_fresh(), knobs.given(), program_.options.keep,
                    nodes.size());
    if (mirror_) mirror_->on_journalled();
    return [this, nodes, knobs] { on_opened(nodes, knobs); };
  });
}

void HeadNode::on_opened(const Membership& nodes, const KnobSet& knobs) {
  if (state_ != State::opening) return;
  const Options& options = program_.options;
  if (options.run_dir.empty() || scheduler_.is_slurm()) say(Tone::note, "the run directory is " + directory_.name());
  for (const std::string& note : directory_.notes()) say(Tone::note, note);
  history_ = directory_.history();
  observers_.emplace(program_, directory_.path(), agent_, std::move(event_runner_));
  observers_->on_event(*history_.started, history_);
  coordinator_.emplace(
      Run{options, directory_.path(), directory_.name(), history_, nodes, scheduler_.is_slurm(), Clock::now()}, knobs);
  carry_out(coordinator_->start());
  state_ = State::coordinating;
  deliver_reports();
}

void HeadNode::on_report(int node, Report report) {
  const auto* failed = std::get_if<report::Failed>(&report);
  const auto* signalled = std::get_if<report::Signalled>(&report);
  if (!coordinator_ && node == head_node && failed != nullptr)
    return abandon(Error(failed->problem, failed->hint), failed->exit_code);
  // Whether an elastic run can do without another node is for the coordinator to say.
  const bool stops_all = signalled != nullptr && (node == head_node || !program_.options.cluster.min_nodes);
  if ((state_ == State::gathering || state_ == State::consulting_mirror) && stops_all) {
    state_ = State::abandoned;
    return agent_.quit(exit_code::for_stop(signalled->signal));
  }
  if (mirror_ && node == head_node && signalled != nullptr) mirror_->on_signal(signalled->signal);
  if (state_ != State::coordinating && std::holds_alternative<report::Heartbeat>(report)) return;
  reports_.emplace_back(node, std::move(report));
  deliver_reports();
}

void HeadNode::deliver_reports() {
  if (state_ != State::coordinating || std::exchange(delivering_, true)) return;
  // An exception comes back as a Failed report, which must then be delivered too.
  BOOST_SCOPE_EXIT_ALL(this) { delivering_ = false; };
  while (!reports_.empty()) {
    const auto [node, report] = std::move(reports_.front());
    reports_.pop_front();
    carry_out(coordinator_->handle(node, report, Clock::now()));
  }
}

void HeadNode::carry_out(const std::vector<AddressedOrder>& orders) {
  for (const AddressedOrder& addressed : orders) {
    const auto route = [&](const auto& /*order*/) {
      addressed.node == head_node ? agent_.obey(addressed.order) : roster_->send(addressed.node, addressed.order);
    };
    std::visit(Overloaded{[this](const order::Record& order) { record(order.event); },
                          [this](const order::Say& order) { say(order.tone, order.text); },
                          [this](const order::Publish& order) { publish(order.live); },
                          [this](const order::Exit& order) { exit(order.code); }, route},
               addressed.order);
  }
}

void HeadNode::say(Tone tone, const std::string& text) {
  agent_.say(tone, text);
  if (tone == Tone::error) outcome_.message = text;
}

void HeadNode::abandon(const Error& error, int code) {
  state_ = State::abandoned;
  say(Tone::error, describe(error));
  agent_.quit(code);
}

void HeadNode::exit(int code) {
  if (!mirror_) return agent_.quit(code);
  // This waits its turn behind the journal's last lines, which the mirror must find there.
  agent_.off_loop([this, code] { return [this, code] { mirror_->finish([this, code] { agent_.quit(code); }); }; });
}

void HeadNode::recreate_directory_if_gone() {
  if (const auto warning = directory_.recreate_if_gone()) agent_.say(Tone::warning, *warning);
  gone_since_.reset();
}

void HeadNode::append(const Event& event) try { directory_.record(event); } catch (const RunDirectoryGone&) {
  recreate_directory_if_gone();
  directory_.record(event);
}

void HeadNode::record(const Event& event) {
  if (const auto* stopping = std::get_if<event::Stopping>(&event)) {
    outcome_.signal = stopping->signal;
    if (mirror_) mirror_->on_stopping();
  }
  agent_.background().run([this, event] {
    try {
      append(event);
      journal_behind_ = false;
      if (mirror_ && !std::holds_alternative<event::Metric>(event)) mirror_->on_journalled();
    } catch (const Superseded&) {
      agent_.report_current_exception();
    } catch (const Error&) {
      agent_.report_current_exception();
    } catch (const std::system_error& error) {
      if (!std::exchange(journal_behind_, true))
        agent_.say(Tone::warning, fmt::format("the journal is behind: {}", error.what()));
    }
    agent_.events().post([this] { on_report(head_node, report::Journalled{}); });
  });
  history_.apply(event);
  observers_->on_event(event, history_);
}

std::optional<Live> HeadNode::exchange_unwritten(std::optional<Live> live) {
  const std::scoped_lock lock(unwritten_mutex_);
  return std::exchange(unwritten_, std::move(live));
}

void HeadNode::publish(const Live& live) {
  observers_->on_live(live, history_);
  // On a slow disk a newer one takes the place of one that waits, so the last is never lost.
  if (exchange_unwritten(live)) return;
  // A Worker needs the directory for its next checkpoint. A wrapped trainer does not, and may be deleting it in order
  // to make it anew, which would fail if we made it first.
  const Duration patience = history_.linked ? Duration{} : time_to_remake_output_folder;
  agent_.off_loop([this, patience] {
    write_unwritten(patience);
    std::error_code absent;
    return [this, reset = std::filesystem::remove(directory_.path() / reset_request_name, absent)] {
      if (reset) on_report(head_node, report::ResetWanted{});
    };
  });
}

void HeadNode::write_unwritten(Duration patience) try {
  const Live newest = exchange_unwritten(std::nullopt).value();
  if (!directory_.is_gone()) {
    gone_since_.reset();
  } else if (gone_since_ = gone_since_.value_or(Clock::now()); Clock::now() - *gone_since_ >= patience) {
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
