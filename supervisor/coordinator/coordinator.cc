#include "supervisor/coordinator/coordinator.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "policies/decision/decide.h"
#include "policies/decision/recipe.h"
#include "policies/knobs/shell.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/base/signals.h"
#include "supervisor/base/units.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// `timeout` signals a process and then its group, which must not count as two. A network may draw the two apart.
constexpr Duration local_signal_echo = 2ms;
constexpr Duration remote_signal_echo = 200ms;
// A node that has waited for its disk for --node-timeout is named. After so many times that, it counts as lost.
constexpr int timeouts_until_disk_is_lost = 10;

}  // namespace

Coordinator::Coordinator(Run run, KnobSet knobs)
    : run_(std::move(run)),
      knobs_(std::move(knobs)),
      committer_(run_),
      slot_holds_(run_, committer_),
      announcer_(run_),
      elasticity_(run_, knobs_, committer_) {}

std::vector<AddressedOrder> Coordinator::start() {
  const History& history = run_.history;
  const std::string reset = fmt::format("`supervise reset {}`", policies::shell_quote(run_.name));
  const auto taken = history.remedies.in_force(history.adapted);
  if (run_.options.keep_recipe && !taken.empty()) {
    const Error error("--keep-recipe forbids a remedy that this run has already taken: " + taken.front().text(),
                      fmt::format("call {} to undo it, or leave --keep-recipe out", reset));
    run_.say(Tone::error, describe(error));
    // The run stays as it was. Calling it failed would undo its remedies, and any ending would close an attempt that a
    // later start has yet to judge.
    if (!history.attempt_open)
      run_.record(event::Ended{.state = RunState::stopped, .exit_code = exit_code::own_error, .reason = error.what()});
    state_ = State::done;
    run_.send(head_node, order::Exit{exit_code::own_error});
    return run_.outbox.take();
  }
  if (!history.adapted.empty()) {
    run_.say(Tone::note,
             fmt::format("keeping what remedies have changed: {}{}\n  to undo that, stop the run and call {}",
                         describe_knobs(history), taken.empty() ? "" : " (can change results)", reset));
  }
  const bool may_attach = run_.options.attach && run_.options.observe;
  if (!may_attach && history.linked && history.linked->attached) {
    run_.record(event::Detached{"it was once started with --no-attach", history.newest.has_value()});
    run_.say(Tone::warning, "supervise takes no more snapshots, so the run goes on from the trainer's own checkpoints");
  } else if (may_attach && history.detached) {
    run_.say(Tone::note, "supervise takes no snapshots in this run: " + history.detached->reason);
  }
  const auto move = describe_move(history, knobs_.judge_move(history, history.nodes));
  if (move && !elasticity_.obstacle()) run_.say(Tone::note, *move);
  if (history.attempt_open) {
    state_ = State::recovering;
    run_.send(head_node, order::Recover{launch_request(history.attempt), history.ranks.value_or(1)});
  } else {
    prepare();
  }
  return run_.outbox.take();
}

std::vector<AddressedOrder> Coordinator::handle(int node, const Report& report, Time now) {
  // All that is left in the end is for the journal to let Exit through.
  if (state_ == State::done && !std::holds_alternative<report::Journalled>(report)) return {};
  if (run_.lost.contains(node) || (!run_.nodes.contains(node) && !std::holds_alternative<report::Joined>(report)))
    return {};
  run_.now = now;
  std::visit([&](const auto& held) { on(node, held); }, report);
  // Most reports are followers' heartbeats, which can wait for the head node's next one.
  if (node == head_node || !std::holds_alternative<report::Heartbeat>(report)) advance();
  return run_.outbox.take();
}

void Coordinator::advance() {
  if (state_ == State::done) return;
  if (const auto outcome = committer_.collect(); outcome && attempt_) attempt_->on_commit_ended(*outcome);
  if (state_ == State::running) {
    const LinkedMode* workers = attempt_->linked();
    if (workers == nullptr || !workers->is_loading()) elasticity_.remove_departed();
    // What a program does after its last step is not worth a restart.
    if (elasticity_.has_leaving_member() && !attempt_->finished()) stopped_for_a_node_ |= attempt_->stop(SIGTERM);
    elasticity_.advance(*attempt_);
    lifting_->advance(reset_wanted_);
  }
  reset_wanted_ &= !run_.history.adapted.empty();
  if (state_ == State::running) attempt_->advance();
  if (state_ == State::running && attempt_->is_over()) on_pool_gone(attempt_->take_result());
  if (state_ == State::validating && validating_.empty()) validate_next();
  committer_.start_next();

  const bool writers_are_done = committer_.idle() || impatient_;
  const bool may_restart =
      state_ == State::freeing_slots && (run_.now >= restart_at_ || stop_signal_ || elasticity_.obstacle());
  if (may_restart && KnobSet::max_slots(run_.history) > 0) {
    prepare();
  } else if (may_restart && writers_are_done) {
    committer_.table.keep_only(std::nullopt);
    prepare();
  }
  if (state_ == State::draining && writers_are_done) exit();
  const LinkedMode* linked = attempt_ ? attempt_->linked() : nullptr;
  slot_holds_.update(linked != nullptr ? &linked->snapshots() : nullptr);
}

void Coordinator::on(int /*node*/, const report::Journalled& /*journalled*/) { run_.outbox.on_journalled(); }

// Starting an attempt.

LaunchRequest Coordinator::launch_request(std::int64_t attempt) const {
  const History& history = run_.history;
  return {.attempt = attempt,
          .ranks = knobs_.ranks(history),
          .knobs = knobs_.for_launch(history),
          .saves = history.saves,
          .run_dir = run_.run_dir,
          .run_id = history.started->run_id,
          .nodes = history.nodes,
          .linked = history.linked.has_value(),
          .changes_results =
              !history.result_changes().empty() || history.settings_edited || history.planned_nodes != history.nodes,
          .has_run_long = history.longest_lifetime > long_life,
          .invocation = history.described && run_.options.observe ? history.described->invocation : std::nullopt,
          .corrected = history.remedies.is_corrected(history.adapted)};
}

/// The user's port is for the ranks' first rendezvous. With several nodes, the supervisors use it themselves.
std::optional<int> Coordinator::given_port() const {
  const auto& port = run_.options.cluster.master_port;
  return run_.options.cluster.nodes.value_or(1) == 1 && run_.history.failures.empty() && port > 0 ? port : std::nullopt;
}

void Coordinator::prepare() {
  lifting_.reset();
  attempt_.reset();
  reset_if_wanted();
  if (elasticity_.obstacle()) return conclude_short_of_node();
  if (!stop_signal_) elasticity_.renew();
  loss_.reset();
  stopped_for_a_node_ = false;
  state_ = State::preparing;
  // Without -n the trainer chooses its own port, unless that has been found taken.
  const auto port_was_taken = [](const PastFailure& past) { return past.diagnosis.cause == Cause::port_in_use; };
  const bool needs_port = run_.options.ranks || std::ranges::any_of(run_.history.failures, port_was_taken);
  run_.send(head_node, order::Prepare{launch_request(run_.history.attempt + 1), needs_port && !given_port()});
}

void Coordinator::on(int /*node*/, const report::Prepared& prepared) {
  if (state_ != State::preparing) return;
  const AttemptPlan& plan = prepared.plan;
  committer_.disk = prepared.disk;
  edits_inside_ = plan.edits_inside;
  if (plan.unrecorded) run_.record(event::Saved{.attempt = run_.history.attempt, .saves = *plan.unrecorded});
  announcer_.on_warnings(plan);
  if (stop_signal_) return conclude_stopped();
  for (const std::string& note : plan.notes) announcer_.say_once(Tone::note, note);
  restart_strategy(run_, committer_)->announce(plan, std::exchange(restart_cause_, std::nullopt));
  announcer_.on_plan(plan);
  start_attempt(prepared);
}

void Coordinator::start_attempt(const report::Prepared& prepared) {
  const History& history = run_.history;
  const AttemptPlan& plan = prepared.plan;
  const Cluster& cluster = run_.options.cluster;
  const Membership members = elasticity_.members();
  const bool own_ranks = !run_.options.ranks;
  run_.record(event::Attempt{.attempt = history.attempt + 1,
                             .ranks = own_ranks ? std::nullopt : std::optional(members.world_size()),
                             .own_checkpoint = plan.newest ? std::optional(plan.newest->order) : std::nullopt,
                             .resume = history.linked ? std::nullopt : plan.point,
                             .kept = plan.kept,
                             .baseline = plan.baseline,
                             .members = members.members()});
  state_ = State::starting;

  order::Start start{.attempt = history.attempt,
                     .restarts = history.restarts,
                     .own_ranks = own_ranks,
                     .settings = plan.settings,
                     .open_files = KnobSet::open_files(history),
                     .expandable_segments = KnobSet::expandable_segments(history),
                     .master_addr = cluster.master_addr.empty() ? "127.0.0.1" : cluster.master_addr,
                     .master_port = own_ranks || prepared.free_port ? prepared.free_port : given_port(),
                     .run_id = cluster.id.empty() ? history.started->run_id : cluster.id,
                     .run_dir = run_.run_dir,
                     .attach = run_.options.attach && !history.detached,
                     .invocation = launch_request(history.attempt).invocation};
  if (plan.resumes_from && plan.resumes_from->step) {
    // The hook counts on from there, where the optimizer's state does not tell.
    start.settings.push_back({.target = {policies::Target::Kind::environment, resumed_step_variable},
                              .value = std::to_string(*plan.resumes_from->step)});
  }
  if (knobs_.has_changed_accumulation(history)) {
    start.settings.push_back(
        {.target = {policies::Target::Kind::environment, accumulation_changed_variable}, .value = "1"});
  }
  if (const auto planned = knobs_.planned_ranks(history)) {
    // With this, the adapters for frameworks keep the global batch of the ranks that the user asked for.
    start.settings.push_back({.target = {policies::Target::Kind::environment, "SUPERVISE_PLANNED_RANKS"},
                              .value = std::to_string(*planned)});
  }
  for (const Member& member : members.members()) {
    start.assignment = members.assignment(member.node);
    run_.send(member.node, start);
  }
}

void Coordinator::on(int /*node*/, const report::Started& /*started*/) {
  if (state_ != State::starting) return;
  state_ = State::running;
  attempt_.emplace(run_, committer_, elasticity_.members(), launch_request(run_.history.attempt),
                   ObservedMode(run_, knobs_, edits_inside_));
  lifting_.emplace(run_, knobs_, *attempt_);
  if (stop_signal_) attempt_->kill();
  for (const int node : run_.lost) {
    if (elasticity_.is_member(node)) attempt_->on_node_lost(node);
  }
}

// While it runs.

void Coordinator::on(int node, const report::Exited& exited) {
  if (state_ != State::running) return;
  // A scheduler signals every process of the job, and a shell around a Worker may be the first to show it.
  if (is_stop_request(exited.ending.signal) && attempt_->has_worker_under(exited.rank))
    on_stop_request(node, exited.ending.signal);
  attempt_->on(node, exited);
}

void Coordinator::on(int node, const report::Hello& hello) {
  if (state_ != State::running)
    return run_.send(node, order::Answer{hello.connection, to_rank::Refused{"this attempt is over"}});
  attempt_->on(node, hello);
  if (const LinkedMode* linked = attempt_->linked())
    announcer_.tell_linked_outlook(linked->snapshots().only_on_request());
}

void Coordinator::on(int node, const report::Observed& observed) {
  if (state_ != State::running) return;
  attempt_->on(node, observed);
  if (observed.kind == report::Observed::Kind::updated) announcer_.tell_wrapped_outlook();
}

void Coordinator::on(int node, const report::Described& described) {
  if (state_ != State::running) return;
  attempt_->on(node, described);
  // An edited command shows our own edits, such as the checkpoint to resume from, as if they were the user's.
  if (run_.history.has_description() && !described.edited) announcer_.on_described(described);
}

void Coordinator::on(int node, const report::Said& said) {
  if (state_ != State::running) return;
  if (const auto* told = std::get_if<from_rank::Signalled>(&said.message)) {
    // A launcher sends SIGTERM to the other ranks when one has died, perhaps before it could join.
    if (told->signal != SIGTERM || !attempt_->awaits_own_ranks()) on_stop_request(node, told->signal);
  }
  attempt_->on(node, said);
}

void Coordinator::on(int node, const report::Heartbeat& heartbeat) {
  if (trains_on(node)) attempt_->on(node, heartbeat);
  if (node != head_node) return watch_disk(node, heartbeat.disk_wait);
  if (state_ == State::running) announcer_.on_tick();
  committer_.writers.on_tick();
}

void Coordinator::watch_disk(int node, Duration wait) {
  const Duration timeout = run_.options.cluster.node_timeout;
  if (wait < timeout) return static_cast<void>(slow_disks_.erase(node));
  const std::string how = "has been waiting for its file system for " + time_in_words(wait);
  if (wait >= timeouts_until_disk_is_lost * timeout) return give_up_on(node, how);
  if (slow_disks_.insert(node).second) run_.say(Tone::warning, run_.nodes.name(node) + ' ' + how);
}

void Coordinator::on(int /*node*/, const report::Resumed& /*resumed*/) {
  if (attempt_) attempt_->on_resumed();
  committer_.writers.on_resumed();
}

void Coordinator::on(int node, const report::Signalled& signalled) {
  if (signalled.signal != SIGINT || !elasticity_.is_member(node)) return on_stop_request(node, signalled.signal);
  // One Ctrl-C to srun reaches every node, so only the same node's second signal is a second one.
  const Time first = first_signals_.emplace(node, run_.now).first->second;
  const Duration echo = run_.nodes.size() == 1 ? local_signal_echo : remote_signal_echo;
  if (run_.now - first < echo) return begin_stop(SIGINT);
  run_.say(Tone::note, "interrupted again: ending at once");
  stop_signal_ = SIGINT;
  impatient_ = true;
  if (state_ == State::running) attempt_->kill();
}

void Coordinator::on_stop_request(int node, int signal) {
  if (stop_signal_ || elasticity_.is_leaving(node)) return;
  const bool is_member = elasticity_.is_member(node);
  if (is_member && (signal == SIGINT || node == head_node)) return begin_stop(signal);
  if (const auto obstacle = is_member ? elasticity_.obstacle({node}) : std::nullopt) {
    if (!obstacle->empty())
      run_.say(Tone::note, fmt::format("{} was told to stop, and {}", run_.nodes.name(node), *obstacle));
    return begin_stop(signal);
  }
  run_.say(Tone::note, describe_departure(run_.nodes.name(node), signal, is_member));
  elasticity_.let_leave(node, exit_code::for_stop(signal));
}

void Coordinator::begin_stop(int signal) {
  if (stop_signal_) return;
  stop_signal_ = signal;
  // If SIGKILL follows before we have saved, the next supervisor must not take that for a lack of memory.
  run_.record(event::Stopping{signal});
  run_.say(Tone::note, describe_stop_signal(run_.history, signal));
  if (state_ == State::running) attempt_->stop(signal == SIGINT ? SIGINT : SIGTERM);
}

void Coordinator::on(int /*node*/, const report::ResetWanted& /*wanted*/) {
  reset_wanted_ = !run_.history.adapted.empty();
  if (reset_wanted_) run_.say(Tone::note, "going back to your own settings as soon as that loses no step");
}

void Coordinator::reset_if_wanted() {
  if (std::exchange(reset_wanted_, false) && !run_.history.adapted.empty()) run_.record(event::Reset{});
}

void Coordinator::give_up_on(int node, const std::string& how) {
  // Its ranks must not live on beside those of the next attempt.
  if (elasticity_.can_do_without(node)) run_.send(node, order::End{});
  on(node, report::Lost{how});
}

void Coordinator::on(int node, const report::Lost& lost) {
  run_.say(Tone::warning, fmt::format("{} was lost: it {}", run_.nodes.name(node), lost.how));
  run_.lost.insert(node);
  committer_.writers.on_node_lost(node);
  committer_.table.drop_those_on(node);
  first_signals_.erase(node);
  slow_disks_.erase(node);
  if (state_ == State::validating && !unvalidated_.empty() && unvalidated_.front().bytes_by_node.contains(node)) {
    fault_ = run_.nodes.name(node) + " was lost with a part of it";
    on(node, report::Validated{});
  }
  if (!elasticity_.is_member(node)) return;
  if (!loss_) loss_ = {node, lost, attempt_ && (attempt_->failed() || attempt_->is_done_on(node))};
  // An attempt that is about to start may be journalled already. If the run can go on, it starts, and fails at once.
  if ((state_ == State::preparing || state_ == State::starting) && elasticity_.obstacle()) conclude_short_of_node();
  if (state_ == State::running) attempt_->on_node_lost(node);
}

// Once its processes are gone.

void Coordinator::on(int node, const report::Ended& ended) {
  if (state_ == State::recovering) return on_pool_gone(ended.result);
  if (state_ == State::running) attempt_->on(node, ended);
}

void Coordinator::on_pool_gone(AttemptResult result) {
  result_ = std::move(result);
  if (const auto& saves = result_.wrapped.saves)
    run_.record(event::Saved{run_.history.attempt, result_.lasted, *saves});
  if (attempt_ && attempt_->linked() == nullptr && (!attempt_->failed() || result_.wrapped.newest))
    elasticity_.on_trained();
  if (!attempt_ || !attempt_->restart()) announcer_.tell_wrapped_outlook();
  state_ = State::validating;
  unvalidated_.clear();
  if (impatient_ || (attempt_ && attempt_->finished() && !attempt_->failed())) return;
  for (const Staged* staged : committer_.restorable()) unvalidated_.push_back(*staged);
}

void Coordinator::validate_next() {
  std::erase_if(unvalidated_, [this](const Staged& staged) {
    return std::ranges::any_of(run_.lost, [&](int node) { return staged.bytes_by_node.contains(node); });
  });
  if (unvalidated_.empty()) return end_attempt(std::nullopt);
  const Staged& staged = unvalidated_.front();
  const bool serve = staged.is_for_remote_reading && run_.options.cluster.nodes > 1;
  fault_.reset();
  for (const auto& [node, bytes] : staged.bytes_by_node) {
    validating_.insert(node);
    run_.send(node, order::Validate{staged.info, staged.known_finite, serve});
  }
}

void Coordinator::on(int node, const report::Validated& validated) {
  if (state_ != State::validating || validating_.erase(node) == 0) return;
  if (validated.fault && !fault_) fault_ = *validated.fault + run_.nodes.mention(", on ", node);
  const checkpoint::SnapshotInfo info = unvalidated_.front().info;
  if (auto served = validated.served) {
    const Cluster& cluster = run_.options.cluster;
    const std::string& address = node == head_node ? cluster.local_addr : run_.nodes.member(node).address;
    served->host = address.empty() ? cluster.master_addr : address;
    committer_.table.set_served(info.id, node, *served);
  }
  if (!validating_.empty()) return;
  unvalidated_.pop_front();
  if (!fault_) return end_attempt(info.id);
  run_.say(Tone::note, fmt::format("passing over the snapshot of step {}: {}", info.step, *fault_));
}

Coordinator::AttemptEnd Coordinator::how_it_ended() const {
  if (!attempt_) return AttemptEnd::failed;
  if (attempt_->finished() && !attempt_->failed()) return AttemptEnd::finished;
  if (stop_signal_) return AttemptEnd::stopped;
  if (attempt_->restart() || (stopped_for_a_node_ && !(loss_ && attempt_->failed()))) return AttemptEnd::reconfigured;
  if (attempt_->failed()) return AttemptEnd::failed;
  if (attempt_->planned_stop()) return AttemptEnd::reconfigured;
  return result_.wrapped.hidden_failure ? AttemptEnd::failed : AttemptEnd::finished;
}

void Coordinator::end_attempt(std::optional<checkpoint::SnapshotId> valid) {
  committer_.table.keep_only(valid);
  // Whatever comes next, the newest good step should also survive the supervisor.
  committer_.table.queue_newest();
  if (result_.survivor) {
    return fail(Error(fmt::format("{} survives SIGKILL, so no new attempt can start", *result_.survivor),
                      "it is stuck in a driver or a file system: run the same command on another node"),
                exit_code::stopped);
  }
  if (attempt_ && attempt_->error()) return fail(*attempt_->error(), exit_code::own_error);

  switch (how_it_ended()) {
    case AttemptEnd::finished:
      if (attempt_->linked() == nullptr && !attempt_->has_dismissed()) announcer_.on_wrapped_success();
      conclude({.state = RunState::finished, .exit_code = exit_code::finished, .step = attempt_->observed_step()});
      break;
    case AttemptEnd::stopped:
      conclude_stopped();
      break;
    case AttemptEnd::reconfigured:
      on_reconfigured();
      break;
    case AttemptEnd::failed:
      on_failure();
      break;
  }
}

void Coordinator::on_reconfigured() {
  const History& history = run_.history;
  const auto lift = lifting_->conclude();
  const std::vector<Knob> knobs = knobs_.offered(history);
  const auto& restart = lift ? lift : attempt_->restart();
  const Reconfiguration request =
      restart.value_or(Reconfiguration{.reason = stopped_for_a_node_ ? "a node is leaving" : "more nodes have joined"});
  if (!restart) {
    const Staged* const staged = committer_.table.newest();
    const std::string from = staged != nullptr ? fmt::format(" from step {}", staged->info.step) : "";
    const auto& own = result_.wrapped.newest;
    const std::string loss = describe_own_loss(history, attempt_->observed_step(), own ? own->step : std::nullopt);
    run_.say(Tone::note, fmt::format("restarting{}: {}{}", from, request.reason, loss));
  }
  if (restart && !lift)
    run_.say(Tone::note,
             describe_reconfiguration("restarting with other settings", request.reason, knobs, request.changes));
  run_.record(event::Reconfigured{history.attempt, knobs, knobs_.after(history, request.changes), request.reason,
                                  lift || !restart, request.is_correction, request.findings});
  state_ = State::freeing_slots;
}

void Coordinator::on_failure() {
  if (attempt_ && !attempt_->failed()) result_.evidence.finding = result_.wrapped.hidden_failure;
  const auto [event, skipped, exclusion] = judge_failure(run_, knobs_, *restart_strategy(run_, committer_), result_,
                                                         attempt_ ? &attempt_->members() : nullptr, loss_, elasticity_);
  const auto& [diagnosis, made_progress, knobs, decision] = event.failure;
  run_.record(event);
  if (skipped) run_.record(*skipped);
  for (const int node : exclusion.nodes) elasticity_.leave_out(node, exclusion.why);
  run_.say(Tone::note, describe(diagnosis));
  if (decision.action == Action::restart) {
    const Staged* const staged = committer_.table.newest();
    if (diagnosis.step > std::max(run_.history.durable_step(), staged != nullptr ? staged->info.step : 0))
      committer_.schedule.on_steps_lost();
    restart_cause_ = event.failure;
    restart_at_ = run_.now + decision.wait;
    if (decision.wait > Duration{})
      run_.say(Tone::note, "waiting " + time_in_words(decision.wait) + " before the restart");
    state_ = State::freeing_slots;
    return;
  }
  run_.say(Tone::error, describe_ending(event.failure, attempt_folder(run_.name, event.attempt).string()));
  // The trainer's own code is passed on, unless it would be read as "finished" or "run me again".
  const bool misleading = diagnosis.exit_code == exit_code::stopped || diagnosis.exit_code == exit_code::finished;
  const int code = decision.action == Action::requeue ? exit_code::stopped
                   : misleading                       ? exit_code::failed
                                                      : diagnosis.exit_code;
  conclude({.state = RunState::failed, .exit_code = code, .reason = decision.reason});
}

// Ending the run.

void Coordinator::on(int node, const report::Failed& failed) {
  const bool is_on_trial = elasticity_.newcomers().contains(node) && elasticity_.can_do_without(node);
  if (is_on_trial || !elasticity_.is_member(node)) {
    run_.send(node, order::Notify{describe(Error(failed.problem, failed.hint))});
    elasticity_.let_leave(node, failed.exit_code);
    return give_up_on(node, "has met an error: " + failed.problem);
  }
  // Every node may meet the same error.
  if (state_ == State::draining && ending_.state == RunState::failed) return;
  const std::string where = node == head_node ? "" : run_.nodes.name(node) + ": ";
  fail(Error(where + failed.problem, failed.hint), failed.exit_code);
}

void Coordinator::fail(const Error& error, int exit_code) {
  run_.say(Tone::error, describe(error));
  conclude({.state = RunState::failed, .exit_code = exit_code, .reason = error.what()});
}

void Coordinator::conclude_stopped() { conclude({.exit_code = exit_code::for_stop(stop_signal_.value_or(SIGTERM))}); }

void Coordinator::conclude_short_of_node() {
  if (stop_signal_) return conclude_stopped();
  const std::string obstacle = elasticity_.obstacle().value();
  std::string reason = "stopping: ";
  if (loss_)
    reason += fmt::format("{} {}{}", run_.nodes.name(loss_->node), loss_->lost.how, obstacle.empty() ? "" : "; ");
  reason += obstacle;
  if (!run_.history.adapted.empty()) reason += "; the run will go on with " + describe_knobs(run_.history);
  fail(short_of_node(reason, run_.in_slurm), exit_code::stopped);
}

void Coordinator::conclude(event::Ended ending) {
  run_.outbox.withdraw_attempts();
  ending_ = std::move(ending);
  if (ending_.exit_code == exit_code::stopped) ending_.state = RunState::stopped;
  if (!ending_.step && result_.wrapped.newest) ending_.step = result_.wrapped.newest->step;
  state_ = State::draining;
}

void Coordinator::exit() {
  state_ = State::done;
  run_.record(ending_);
  if (ending_.state == RunState::finished) {
    if (const std::string line = describe_finish(run_.history); !line.empty()) run_.say(Tone::note, line);
  } else if (stop_signal_) {
    run_.say(Tone::note, describe_stop(run_.history, run_.in_slurm));
  }
  reset_if_wanted();
  run_.send(head_node, order::Exit{ending_.exit_code});
}

}  // namespace supervise::supervisor
