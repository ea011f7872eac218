#include "supervisor/coordinator/attempt.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "supervisor/base/signals.h"
#include "supervisor/coordinator/knob_set.h"
#include "supervisor/run_dir/rescue_notice.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// The first rank to exit may only have lost a peer, which is still printing the real error.
constexpr Duration time_for_root_cause = 300ms;
constexpr Duration time_for_collectives = 1s;
constexpr Duration time_for_stacks = 2s;
// If the dead rank has delivered its part of a snapshot, the other ranks' parts are worth a short wait.
constexpr Duration time_for_peers = 3s;
// Such as a `tee` that is still writing the last lines.
constexpr Duration time_for_stragglers = 1s;
// After a Worker has gone, the exit code and the report of what launched it are worth waiting for.
constexpr Duration time_for_launcher = 30s;
// A wrapped trainer that has been silent for longer may simply not print each step.
constexpr Duration max_silence_of_a_step = 20s;
constexpr Duration usual_start_up = 1min;
constexpr int max_ranks = 4096;

/// SIGABRT and SIGPIPE often only follow from another rank's death.
bool is_root_cause(policies::Ending ending) {
  return ending.signal != 0 && ending.signal != SIGABRT && ending.signal != SIGPIPE;
}

/// Growth within one step is a spike, however slowly the pages were touched, so only its peak is kept.
void collapse_after(policies::Elapsed time, std::vector<policies::MemorySample>& history) {
  const auto first = std::ranges::upper_bound(history, time, {}, &policies::MemorySample::time);
  if (first == history.end()) return;
  first->bytes = std::ranges::max_element(first, history.end(), {}, &policies::MemorySample::bytes)->bytes;
  history.erase(first + 1, history.end());
}

/// Whether the run's snapshots are those of a Worker that the program makes itself, for another training than this.
bool belongs_to_own_worker(const History& history, const std::string& stage) {
  const auto is_this = [&](const auto& entry) { return entry.second.name == stage; };
  return history.linked && !history.linked->attached && !history.stages.empty() &&
         std::ranges::none_of(history.stages, is_this);
}

}  // namespace

Attempt::Attempt(Run& run, Committer& committer, Membership members, LaunchRequest request, ObservedMode observed)
    : run_(run),
      committer_(committer),
      request_(std::move(request)),
      start_(run.now),
      pool_(std::move(members)),
      hang_watch_(run.options.hang_timeout, start_),
      observed_(std::move(observed)) {
  observed_.on_vitals(pool_.vitals());
}

policies::Elapsed Attempt::elapsed() const { return std::chrono::duration_cast<policies::Elapsed>(run_.now - start_); }

bool Attempt::finished() const {
  if (!mode().finished()) return false;
  // A program that a stop has ended after one stage may have had more to train.
  const auto ended_well = std::ranges::count_if(endings_, [](const auto& entry) { return entry.second.first.ok(); });
  return !(mode().has_stages() && stop_deadline_ && state_ == State::ending && ended_well < members().world_size());
}

bool Attempt::is_past_start_up() const {
  const bool has_none = run_.history.observed || !run_.history.saves.own.empty();
  return has_trained() || (has_none && !run_.history.linked) || elapsed() > usual_start_up;
}

bool Attempt::has_worker_under(int rank) const {
  return mode().is_at_work(own_ranks() ? std::nullopt : std::optional(rank));
}

LinkedMode* Attempt::training() {
  return state_ == State::running && linked_ && !linked_->failure_snapshot().first_to_fail() ? &*linked_ : nullptr;
}

bool Attempt::is_done_on(int node) const {
  const NodeAssignment& assignment = members().assignment(node);
  for (int rank = assignment.first_rank; rank < assignment.first_rank + assignment.processes; ++rank) {
    if (!endings_.contains(rank) || !endings_.at(rank).first.ok()) return false;
  }
  return true;
}

void Attempt::on(int node, const report::Exited& exited) {
  const auto [rank, ending] = exited;
  exited_.insert(rank);
  const bool our_doing = stacks_dumped_ || (state_ == State::ending && ending.signal == SIGKILL);
  if (!our_doing) endings_.try_emplace(rank, ending, elapsed());
  if (!ending.ok() && state_ != State::ending) pool_.on_failed_rank(node, ending);

  if (linked_ && !own_ranks() && !ending.ok() && state_ != State::ending && !is_stop_request(ending.signal))
    linked_->on_failure(rank);
  if (state_ == State::stopping) {
    // Each rank leaves in its own time. But without this one, the others could never save.
    if (mode().has_unsaved_steps() && !has_worker_under(rank)) fail_after({});
  } else if (state_ == State::running && !ending.ok()) {
    fail_after(is_root_cause(ending) ? 0ms : time_for_root_cause);
  } else if (state_ == State::running && mode().has_unsaved_steps() && !mode().awaits_restore_of(rank)) {
    fail_unsaved(rank, time_for_root_cause);
  }
}

void Attempt::on(int node, const report::Hello& hello) {
  const bool attached = hello.hello.attached;
  if (dismissed_ || (attached && !linked_ && belongs_to_own_worker(run_.history, hello.hello.stage))) {
    // The snapshots of a new Worker would get the ids of the dismissed ones'.
    if (!attached && is_alive()) dismiss({"the program makes a Worker of its own", true, true});
    return run_.send(node, order::Answer{hello.connection, to_rank::Refused{}});
  }
  // A script has gone on to another training, which may depend on the result of the one that died.
  const auto departure =
      attached && linked_ && observed_.has_lost_process() ? linked_->first_departure() : std::nullopt;
  if (departure) {
    if (state_ == State::running) fail_unsaved(departure->rank, {});
    return run_.send(node, order::Answer{hello.connection, to_rank::Refused{}});
  }
  if (!linked_) {
    linked_.emplace(run_, committer_,
                    own_ranks() ? std::clamp(hello.hello.ranks, 1, max_ranks) : members().world_size(), attached);
    if (state_ == State::ending) linked_->close();
  }
  run_.send(node, order::Answer{hello.connection, linked_->admit(node, hello.hello)});
}

void Attempt::on(int node, const report::Said& said) {
  if (const auto* rescue = std::get_if<from_rank::Rescued>(&said.message)) return on_rescued(*rescue);
  const auto* can = std::get_if<from_rank::Can>(&said.message);
  if (can != nullptr && can->capability == capability::follow_ranks) return on_following_ranks();
  if (linked_) return linked_->on_message(said);
  if (std::holds_alternative<from_rank::Leaving>(said.message))
    run_.send(node, order::Tell{said.rank, to_rank::Farewell{}});
}

void Attempt::on_following_ranks() {
  if (!is_alive()) return;
  // If we knew already, it is the user who has set the planned ranks.
  if (run_.history.follows_ranks) {
    run_.record_changed_results("both the trainer and SUPERVISE_PLANNED_RANKS make up for the number of ranks");
    return;
  }
  run_.record(event::FollowsRanks{});
  restart_if(Reconfiguration{.reason = std::string(follows_ranks_caveat) + ", so that is left to it"});
}

void Attempt::on_rescued(from_rank::Rescued rescue) {
  // A Worker that has been dismissed goes on rescuing its steps, but no longer counts them.
  if (dismissed_) rescue.step = observed_step().value_or(rescue.step);
  run_.record(rescue);
  if (!rescue.changes_results.empty()) run_.record_changed_results(rescue.changes_results);
  if (const auto text = describe_rescue(run_.history)) run_.say(Tone::note, *text);
}

void Attempt::on(int /*node*/, const report::Left& left) {
  if (linked_) linked_->on_left(left.rank);
}

void Attempt::on_commit_ended(const Committer::Outcome& outcome) {
  if (linked_) linked_->on_commit_ended(outcome);
}

void Attempt::on(int node, const report::Sampled& sampled) {
  if (pool_.on_sample(node, sampled.sample)) hang_watch_.on_sample(pool_.sample(), run_.now);
  if (linked_) linked_->snapshots().on_sample(node, sampled.sample);
}

void Attempt::on(int /*node*/, const report::MemoryShort& report) {
  if (report.relief == Relief::kill_pool) return raise(policies::Finding{.cause = Cause::host_memory});
  if (linked_ && (state_ == State::running || report.relief == Relief::release_slots)) linked_->on_memory_short(report);
}

void Attempt::on(int node, const report::Heartbeat& heartbeat) {
  pool_.on_vitals(node, heartbeat.vitals);
  // The head node sets the pace, or the work would grow with the square of the nodes.
  if (node == head_node) on_tick();
}

void Attempt::on_tick() {
  const Vitals& vitals = pool_.vitals();
  // What a wrapped trainer prints as it dies is no progress.
  const bool progressed = mode().on_vitals(vitals) && (linked_ || is_alive());
  if (progressed) last_progress_ = elapsed();
  if (state_ == State::running) {
    // Ranks may be waiting for the writers, which have their own deadline.
    const auto waits = [](const auto& entry) { return entry.second.heartbeat.phase != Phase::train; };
    if (!committer_.idle() && std::ranges::any_of(vitals.pulses, waits)) hang_watch_.excuse(run_.now);
    Vitals watched = vitals;
    // What follows finish(), such as an upload, has no heartbeat.
    if (finished() || dismissed_) watched.pulses.clear();
    if (linked_) watched.observed.clear();
    if (auto hang = hang_watch_.on_tick(watched, run_.now)) raise(std::move(*hang));
  }
  // The last steps may show only in the tick that follows the ranks' exit.
  if (is_alive() || (progressed && !failed_)) publish();
}

void Attempt::publish() {
  // More often at first, so that a short attempt leaves a record too.
  if (!all_exited() && run_.now - last_published_ < std::clamp<Duration>(elapsed() / 20, 90ms, 500ms)) return;
  last_published_ = run_.now;
  Live live{.attempt = request_.attempt,
            .elapsed = elapsed(),
            .memory = pool_.sample().memory,
            .memory_limit = pool_.sample().limit,
            .slots = linked_ ? linked_->snapshots().mapped_bytes(pool_.tightest_node()) : 0,
            .rank_memory = pool_.sample().by_rank};
  if (const Staged* staged = committer_.table.newest()) live.staged_step = staged->info.step;
  live.gpu = pool_.sample().gpu;
  mode().describe(live);
  run_.send(head_node, order::Publish{std::move(live)});
}

void Attempt::on_node_lost(int node) {
  const bool was_needed = !is_done_on(node);
  pool_.on_node_lost(node);
  if (!was_needed || state_ == State::ending) return;
  failed_ = true;
  // No snapshot can be completed now. But a wrapped trainer may be able to save by itself.
  const Duration grace =
      mode().time_to_save_alone(stop_deadline_ ? *stop_deadline_ - run_.now : run_.options.stop_timeout);
  if (!stop_deadline_ && grace > Duration{}) mode().stop(SIGTERM);
  end(grace);
}

bool Attempt::stop(int signal) {
  if (state_ != State::running) return false;
  state_ = State::stopping;
  stop_deadline_ = run_.now + run_.options.stop_timeout;
  mode().stop(signal);
  return true;
}

void Attempt::raise(Alarm alarm) {
  if (!is_alive()) return;
  if (const auto* dismissal = std::get_if<Dismissal>(&alarm)) return dismiss(*dismissal);
  if (auto* error = std::get_if<Error>(&alarm)) {
    error_ = std::move(*error);
    return kill();
  }
  finding_ = std::get<policies::Finding>(std::move(alarm));
  failed_ = true;
  if (!has_hung()) return kill();
  fail_after({});
  if (linked_ && !own_ranks()) linked_->on_failure(pool_.sample().frozen_rank);
}

void Attempt::dismiss(const Dismissal& dismissal) {
  // Some ranks may have loaded a snapshot that the others have not.
  const bool restart = dismissal.restart || (linked_ && linked_->is_loading());
  const bool lasting = dismissal.lasting || restart;
  const bool has_saved = committer_.has_saved();
  if (linked_) linked_->snapshots().abandon();
  linked_.reset();
  dismissed_ = true;
  run_.tell_workers(to_rank::Refused{});
  // Otherwise a restart still goes on from the last snapshot.
  if (lasting || !has_saved) run_.record(event::Detached{dismissal.reason, lasting});
  if (lasting) committer_.table.keep_only(std::nullopt);
  if (restart)
    return restart_if(Reconfiguration{.reason = dismissal.reason + ", so supervise takes no snapshots from now on"});
  run_.say(Tone::warning, "observing the trainer instead of taking snapshots: " + dismissal.reason);
  if (state_ == State::stopping) mode().stop(SIGTERM);
}

void Attempt::restart_if(std::optional<Reconfiguration> request) {
  if (!request || !is_alive()) return;
  restart_ = std::move(request);
  kill();
}

void Attempt::fail_after(Duration wait) {
  failed_ = true;
  state_ = State::settling;
  settled_ = run_.now + wait;
  if (linked_) linked_->on_failure(std::nullopt);
}

void Attempt::fail_unsaved(int rank, Duration wait) {
  // As in `train | tee log`, whose exit code is that of `tee`. Diagnosis must not take this rank for a bystander.
  left_unsaved_ = own_ranks() ? 0 : rank;
  endings_[*left_unsaved_] = {{.code = 1}, elapsed()};
  fail_after(wait);
}

void Attempt::end(Duration grace) {
  state_ = State::ending;
  mode().close();
  request_.linked = linked_ || (dismissed_ && run_.history.linked);
  request_.invocation = run_.history.described ? run_.history.described->invocation : std::nullopt;
  for (const Member& member : members().members())
    run_.send(member.node, order::End{grace, member.node == head_node ? std::optional(request_) : std::nullopt});
}

void Attempt::advance() {
  if (auto alarm = linked_ ? linked_->advance(pool_.vitals()) : std::nullopt) raise(std::move(*alarm));
  if (state_ == State::running && planned_stop()) {
    state_ = State::stopping;
    stop_deadline_ = run_.now + run_.options.stop_timeout;
  }
  if (state_ == State::running) advance_running();
  if (state_ == State::stopping) advance_stopping();
  if (state_ == State::settling) advance_settling();
}

void Attempt::advance_running() {
  if (const auto& death = observed_.death(); death && all_exited() && !linked_) {
    // As in `python train.py | tee log`, or a script that goes on to its next line.
    endings_[own_ranks() ? 0 : death->rank] = {death->ending, elapsed()};
    return fail_after({});
  }
  if (all_exited()) {
    publish();
    return end(time_for_stragglers);
  }
  for (const int rank : exited_) {
    if (!mode().awaits_restore_of(rank)) continue;
    return raise(Error(fmt::format("rank {} exited while the others wait for it in restore()", rank),
                       "every rank must create a Worker and call restore()"));
  }
  const auto departure = linked_ ? linked_->first_departure() : std::nullopt;
  const bool debugged = pool_.vitals().at_prompt || pool_.sample().debugged;
  if (departure && run_.now - departure->time > time_for_launcher && !debugged) fail_unsaved(departure->rank, {});
}

void Attempt::advance_stopping() {
  const Duration left = *stop_deadline_ - run_.now;
  // Attached ranks do not exit at a planned restart, as a script around them would think training had ended.
  const bool ranks_await_kill = planned_stop() && linked_->attached() && !linked_->has_workers();
  if (left <= Duration{}) {
    run_.say(Tone::warning, "the trainer did not stop within --stop-timeout, and is being killed");
    kill();
  } else if (mode().has_nothing_to_save() || ranks_await_kill) {
    kill();
  } else if (all_exited() && !mode().is_at_work(std::nullopt)) {
    // A shell that was told to stop leaves its trainer behind, which should have the same time to save.
    end(std::max(mode().time_to_save_alone(left), std::min(left, time_for_stragglers)));
  }
}

void Attempt::examine_hang() {
  if (linked_ && !std::exchange(collectives_counted_, true)) {
    linked_->count_collectives();
    settled_ = run_.now + time_for_collectives;
  }
  if (linked_ && linked_->awaits_collectives() && run_.now < settled_) return;
  stacks_dumped_ = true;
  settled_ = run_.now + time_for_stacks;
  run_.broadcast(order::DumpStacks{});
}

void Attempt::advance_settling() {
  if (linked_ && linked_->failure_snapshot().pending()) return;
  if (has_hung() && !stacks_dumped_) return examine_hang();
  const bool can_complete = std::ranges::any_of(exited_, [this](int rank) { return mode().awaits_peers_of(rank); });
  if (all_exited() || run_.now >= settled_ + (can_complete ? time_for_peers : Duration{})) kill();
}

AttemptResult Attempt::take_result() {
  // The last heartbeats of the other nodes may have come after the head node's.
  on_tick();
  if (!linked_) observed_.record_updates();
  AttemptResult result = pool_.take_result();
  policies::Evidence& evidence = result.evidence;
  evidence.own_ranks = own_ranks();
  for (policies::RankEvidence& rank : evidence.ranks) {
    if (endings_.contains(rank.rank)) std::tie(rank.ending, rank.ended) = endings_.at(rank.rank);
    rank.left_unsaved = left_unsaved_ == rank.rank;
  }
  if (!evidence.finding) evidence.finding = finding_;
  mode().complete(evidence, elapsed() - last_progress_);
  if (linked_) {
    result.has_taken_snapshot = linked_->snapshots().has_taken_one();
    result.pulses = pool_.vitals().pulses;
    result.first_to_fail = linked_->failure_snapshot().first_to_fail();
  }
  if (const auto absent = has_hung() && linked_ ? linked_->absent_ranks() : std::nullopt) {
    evidence.finding->evidence += "; " + absent->evidence;
    if (absent->ranks.size() == 1) evidence.finding->rank = absent->ranks.front();
  }
  if (has_hung() && !evidence.finding->rank)
    evidence.finding->rank = own_ranks() ? hang_watch_.rank_behind() : hang_watch_.stuck_rank(evidence.ranks);
  if (evidence.silence < max_silence_of_a_step) collapse_after(last_progress_, evidence.memory.history);
  return result;
}

}  // namespace supervise::supervisor
