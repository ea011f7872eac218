#include "supervisor/coordinator/run_loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "policies/decision/recipe.h"
#include "policies/knobs/shell.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/base/signals.h"
#include "supervisor/base/units.h"
#include "supervisor/coordinator/narration.h"

namespace supervise::supervisor {

using namespace std::chrono_literals;

namespace {

std::string describe_no_restarts(const Options& options) {
  return options.max_restarts == 0 ? "; under --max-restarts 0 it would also end the run" : "";
}

std::string describe_linked_outlook(const Options& options, bool corrects) {
  const std::string start = corrects ? "the trainer has now linked a Worker, so a" : "a";
  const auto* steps = std::get_if<Steps>(&options.checkpoint_every);
  const auto* time = std::get_if<std::chrono::milliseconds>(&options.checkpoint_every);
  const std::string interval = steps != nullptr  ? "every " + counted(steps->count, "step")
                               : time != nullptr ? "every " + time_in_words(*time)
                                                 : "as often as costs about 1% of the time";
  return fmt::format("{} failure would cost the steps since the Worker's last snapshot, taken {}{}{}", start, interval,
                     steps != nullptr && steps->count == 1 ? "" : "; a shorter --checkpoint-every would lower that",
                     describe_no_restarts(options));
}

}  // namespace

RunLoop::RunLoop(Run run, std::filesystem::path run_dir, KnobSet knobs)
    : run_(std::move(run)),
      run_dir_(std::move(run_dir)),
      knobs_(std::move(knobs)),
      writer_(run_),
      committer_(run_, writer_, [this](const checkpoint::SnapshotInfo& info, const std::optional<Problem>& problem) {
        if (attempt_) attempt_->on_commit_ended(info, problem);
      }) {}

void RunLoop::start() {
  const History& history = run_.history;
  const auto taken =
      policies::result_changes(history.remedies.own_knobs(), history.remedies.knobs_with(history.adapted));
  if (run_.options.keep_recipe && !taken.empty()) {
    return refuse_to_start(
        Error("--keep-recipe forbids a remedy that this run has already taken: " + taken.front().text(),
              fmt::format("call `supervise reset {}` to undo it, or leave --keep-recipe out",
                          policies::shell_quote(run_.name))));
  }
  if (!history.adapted.empty()) {
    run_.commands.say(
        Tone::note, fmt::format("keeping the adapted {}{}\n  to undo that, stop the run and call `supervise reset {}`",
                                describe_knobs(history), taken.empty() ? "" : " (can change results)",
                                policies::shell_quote(run_.name)));
  }
  if (const auto move = knobs_.describe_move(history)) run_.commands.say(Tone::note, *move);
  if (!history.attempt_open) return prepare();
  state_ = State::running;
  run_.pool.recover_pool(history.attempt, history.ranks.value_or(1), launch_request(history.attempt));
}

void RunLoop::refuse_to_start(const Error& error) {
  run_.commands.say(Tone::error, describe(error));
  // The run stays as it was. Calling it failed would undo its remedies, and any ending would close an attempt that a
  // later start has yet to judge.
  if (!run_.history.attempt_open)
    return conclude({.state = RunState::stopped, .exit_code = exit_code::own_error, .reason = error.what()});
  state_ = State::done;
  run_.commands.exit(exit_code::own_error);
}

LaunchRequest RunLoop::launch_request(std::int64_t attempt) const {
  const History& history = run_.history;
  return {.attempt = attempt,
          .ranks = knobs_.ranks(history),
          .knobs = knobs_.for_launch(history),
          .saves = history.saves,
          .run_dir = run_dir_,
          .run_id = history.started->run_id,
          .nodes = run_.node_map.nodes(),
          .linked = history.linked.has_value(),
          .changes_results = !history.result_changes().empty() || history.settings_edited ||
                             history.planned_nodes != history.started->nodes,
          .has_run_long = history.longest_lifetime > long_life};
}

void RunLoop::prepare() {
  attempt_.reset();
  if (loss_) return conclude_short_of_node();
  state_ = State::preparing;
  run_.pool.prepare(launch_request(run_.history.attempt + 1));
}

void RunLoop::on_prepared(const Launch& launch) {
  if (state_ != State::preparing) return;
  const History& history = run_.history;
  if (launch.unrecorded) run_.record(event::Saved{.attempt = history.attempt, .saves = *launch.unrecorded});
  for (const std::string& warning : launch.warnings) {
    if (warned_.insert(warning).second) run_.commands.say(Tone::warning, warning);
  }
  if (stop_signal_) return conclude_stopped();
  announce(launch);
  outlook_ = launch.outlook;
  outlook_due_ = run_.now() + launch.time_to_link;
  if (launch.time_to_link == 0s) tell_outlook();
  const auto ranks = knobs_.ranks(history);
  const Seat seat = run_.node_map.seats(ranks).front();
  run_.record(event::Attempt{.attempt = history.attempt + 1,
                             .ranks = ranks ? std::optional(seat.world) : std::nullopt,
                             .own_checkpoint = launch.newest ? std::optional(launch.newest->order) : std::nullopt,
                             .resume = history.linked ? std::nullopt : launch.point,
                             .kept = launch.kept,
                             .baseline = launch.baseline});
  state_ = State::starting;
  const auto port_was_taken = [](const PastFailure& past) { return past.diagnosis.cause == Cause::port_in_use; };
  Launch told = launch;
  if (const auto planned = knobs_.planned_ranks(history)) {
    // With this, the adapters for frameworks keep the global batch of the ranks that the user asked for.
    told.environment["SUPERVISE_PLANNED_RANKS"] = std::to_string(*planned);
  }
  const Cluster& cluster = run_.options.cluster;
  run_.pool.start_pool(
      {.attempt = history.attempt,
       .restarts = history.restarts,
       .ranks = ranks,
       .seat = seat,
       .open_files = KnobSet::open_files(history),
       .fresh_port = std::ranges::any_of(history.failures, port_was_taken),
       .port = history.failures.empty() && cluster.master_port > 0 ? cluster.master_port : std::nullopt,
       .master_addr = cluster.master_addr.empty() ? PoolPlan{}.master_addr : cluster.master_addr,
       .run_id = cluster.id.empty() ? history.started->run_id : cluster.id,
       .launch = std::move(told)});
}

void RunLoop::announce(const Launch& launch) {
  for (const std::string& note : launch.notes) {
    if (warned_.insert(note).second) run_.commands.say(Tone::note, note);
  }
  const auto failure = std::exchange(to_announce_, std::nullopt);
  if (!failure) {
    if (launch.resumes_from) {
      run_.commands.say(Tone::note, "resuming " + launch.resume);
    } else if (!launch.resume.empty() && run_.history.attempt > 0 && !run_.history.linked) {
      run_.commands.say(Tone::warning, "starting again " + launch.resume);
    }
  } else if (run_.history.linked) {
    const std::vector<Staged> staged = committer_.restorable();
    const auto point = staged.empty() ? run_.history.newest : staged.front().info;
    const bool rejected = point && run_.history.rejected.contains(point->id);
    const auto step = point ? std::optional(point->step) : std::nullopt;
    const bool from_memory = !staged.empty() && run_.restores_from_memory();
    run_.commands.say(Tone::note,
                      describe_restart(rejected ? "from an earlier checkpoint"
                                                : describe_resume(run_.history, *failure, step, from_memory),
                                       *failure));
  } else if (launch.resumes_from) {
    run_.commands.say(Tone::note, describe_restart(launch.resume, *failure));
  } else {
    const std::string resume = launch.resume.empty() ? "FROM THE START, unless the trainer resumes by itself: no "
                                                       "checkpoint of its own is known (add --knob resume=FLAG)"
                                                     : launch.resume;
    run_.commands.say(Tone::warning, describe_restart(resume, *failure));
  }
}

void RunLoop::tell_outlook() {
  const bool linked = attempt_ && attempt_->linked();
  if (linked && told_ != Told::linked) {
    run_.commands.say(Tone::note, describe_linked_outlook(run_.options, told_ == Told::wrapped));
    told_ = Told::linked;
  } else if (told_ == Told::nothing && !run_.history.linked && !outlook_.empty()) {
    run_.commands.say(Tone::note, outlook_ + describe_no_restarts(run_.options));
    told_ = Told::wrapped;
  }
}

void RunLoop::on_pool_started() {
  if (state_ != State::starting) return;
  state_ = State::running;
  attempt_.emplace(run_, committer_, writer_, launch_request(run_.history.attempt));
  if (stop_signal_) attempt_->end();
}

void RunLoop::on_error(const Error& error, int exit_code) {
  // Every node may meet the same error.
  if (state_ == State::done || (state_ == State::draining && ending_.state == RunState::failed)) return;
  run_.commands.say(Tone::error, describe(error));
  conclude({.state = RunState::failed, .exit_code = exit_code, .reason = error.what()});
}

void RunLoop::on_node_lost(const NodeLoss& loss) {
  if (loss_) return;
  loss_ = loss;
  if (state_ == State::preparing || state_ == State::starting) return conclude_short_of_node();
  loss_is_blameless_ = !attempt_ || attempt_->failed() || attempt_->is_done_on(loss.node);
  if (attempt_ && state_ == State::running && !attempt_->is_done_on(loss.node)) attempt_->on_node_lost();
}

void RunLoop::on_rank_exit(int rank, policies::Ending ending) {
  if (!attempt_) return;
  // A scheduler signals every process of the job, and a shell around a Worker may be the first to show it.
  const bool told_to_stop = is_stop_request(ending.signal);
  if (told_to_stop && attempt_->has_worker_under(rank)) begin_stop(ending.signal);
  attempt_->on_rank_exit(rank, ending);
}

void RunLoop::on_hello(const from_rank::Hello& hello, const Reply& reply) {
  reply(attempt_ ? attempt_->on_hello(hello) : to_rank::Refused{"this attempt is over"});
  if (attempt_ && attempt_->linked()) tell_outlook();
}

void RunLoop::on_message(int rank, const FromRank& message, const Files& files) {
  if (!attempt_ || state_ != State::running) return;
  if (const auto* told = std::get_if<from_rank::Signalled>(&message)) {
    // A launcher sends SIGTERM to the other ranks when one has died, perhaps before it could join.
    if (told->signal != SIGTERM || !attempt_->awaits_own_ranks()) begin_stop(told->signal);
  }
  attempt_->on_message(rank, message, files);
}

void RunLoop::on_worker_left(int rank) {
  if (attempt_ && state_ == State::running) attempt_->on_worker_left(rank);
}

void RunLoop::on_sample(const PoolSample& sample) {
  if (attempt_ && state_ == State::running) attempt_->on_sample(sample);
}

void RunLoop::on_memory_limit() {
  if (attempt_) attempt_->on_finding({.cause = Cause::host_memory});
}

void RunLoop::on_tick(const Vitals& vitals) {
  if (attempt_ && state_ == State::running) attempt_->on_tick(vitals);
  if (attempt_ && state_ == State::running && run_.now() >= outlook_due_) tell_outlook();
  writer_.on_tick();
  on_writer_progress();
}

void RunLoop::on_resumed() {
  if (attempt_) attempt_->on_resumed();
  writer_.on_resumed();
}

void RunLoop::on_stop_signal(int signal) {
  if (!first_signal_) first_signal_ = run_.now();
  // `timeout` signals a process and then its group, which must not count as two.
  if (signal != SIGINT || run_.now() - *first_signal_ < 2ms) return begin_stop(signal);
  run_.commands.say(Tone::note, "interrupted again: ending at once");
  stop_signal_ = signal;
  impatient_ = true;
  attempt_&& state_ == State::running ? attempt_->end() : on_writer_progress();
}

void RunLoop::begin_stop(int signal) {
  if (stop_signal_ || state_ == State::done) return;
  stop_signal_ = signal;
  // If SIGKILL follows before we have saved, the next supervisor must not take that for a lack of memory.
  run_.record(event::Stopping{signal});
  run_.commands.say(Tone::note, describe_stop_signal(run_.history, signal));
  if (attempt_ && state_ == State::running) attempt_->stop(signal == SIGINT ? SIGINT : SIGTERM);
}

void RunLoop::conclude_stopped() {
  conclude(
      {.state = RunState::stopped, .exit_code = stop_signal_ == SIGINT ? exit_code::interrupted : exit_code::stopped});
}

void RunLoop::conclude_short_of_node() {
  if (stop_signal_) return conclude_stopped();
  const History& history = run_.history;
  std::string reason = fmt::format("{} {}", run_.node_map.name(loss_->node), loss_->how);
  if (!history.adapted.empty()) reason += "; the run will go on with " + describe_knobs(history);
  on_error(short_of_node("stopping: " + reason, run_.in_slurm), exit_code::stopped);
}

void RunLoop::conclude(event::Ended ending) {
  ending_ = std::move(ending);
  if (ending_.exit_code == exit_code::stopped) ending_.state = RunState::stopped;
  if (remains_.wrapped.newest) ending_.step = remains_.wrapped.newest->step;
  state_ = State::draining;
  committer_.advance();
  on_writer_progress();
}

void RunLoop::on_writer(const FromWriter& message) {
  writer_.on_message(message);
  on_writer_progress();
}

void RunLoop::on_writer_died(const std::string& how) {
  writer_.on_died(how);
  on_writer_progress();
}

void RunLoop::on_writer_progress() {
  const bool waited = writer_.idle() || impatient_;
  if (state_ == State::draining && waited) return leave();
  if (state_ != State::freeing_slots) return;
  if (KnobSet::most_slots(run_.history) > 0) return prepare();
  // The remedy is to do without slots, so the last one must be gone before the ranks need its memory.
  if (!waited) return;
  committer_.slots.keep_only(std::nullopt);
  prepare();
}

void RunLoop::leave() {
  state_ = State::done;
  run_.record(ending_);
  const History& history = run_.history;
  if (ending_.state == RunState::finished) {
    if (const std::string line = describe_finish(history); !line.empty()) run_.commands.say(Tone::note, line);
  } else if (stop_signal_) {
    run_.commands.say(Tone::note, describe_stop(history, run_.in_slurm));
  }
  run_.commands.exit(ending_.exit_code);
}

SlotUsage RunLoop::slot_usage() const {
  SlotUsage usage;
  const std::uint64_t mapped = attempt_ ? attempt_->mapped_slot_bytes() : 0;
  for (const int index : {0, 1}) {
    const auto& entry = committer_.slots.get(index);
    if (entry && (entry->staged.info.id.attempt != run_.history.attempt || mapped == 0)) usage.unmapped += entry->bytes;
  }
  usage.total = usage.unmapped + mapped;
  return usage;
}

}  // namespace supervise::supervisor
