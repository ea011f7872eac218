#include "supervisor/coordinator/attempt.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// The first rank to exit may only have lost a peer, which is still printing the real error.
constexpr Duration time_for_root_cause = 300ms;
constexpr Duration time_for_stacks = 2s;
// The dead rank's share of a snapshot is in: the others' shares are worth a short wait.
constexpr Duration time_for_shares = 3s;
// Such as a `tee` that is still writing the last lines.
constexpr Duration time_for_stragglers = 1s;
// After a Worker has gone, the exit code and the report of what launched it are worth waiting for.
constexpr Duration time_for_launcher = 30s;
// A wrapped trainer that has been silent for longer may simply not print each step.
constexpr Duration silence_of_one_step = 20s;
constexpr int most_ranks = 4096;

bool is_own_death(policies::Ending ending) {
  return ending.signal != 0 && ending.signal != SIGABRT && ending.signal != SIGPIPE;
}

/// Growth within one step is a spike, however slowly the pages were touched, so only its peak is kept.
void collapse_after(policies::Elapsed time, std::vector<policies::MemorySample>& history) {
  const auto first = std::ranges::upper_bound(history, time, {}, &policies::MemorySample::time);
  if (first == history.end()) return;
  first->bytes = std::ranges::max_element(first, history.end(), {}, &policies::MemorySample::bytes)->bytes;
  history.erase(first + 1, history.end());
}

}  // namespace

Attempt::Attempt(Run& run, Committer& committer, WriterQueue& writer, LaunchRequest request)
    : run_(run),
      committer_(committer),
      writer_(writer),
      request_(std::move(request)),
      processes_(run.node_map.seats(request_.ranks).front().world),
      start_(run.now()),
      hang_watch_(run.options.hang_timeout, start_) {}

policies::Elapsed Attempt::elapsed() const {
  return std::chrono::duration_cast<policies::Elapsed>(run_.now() - start_);
}

bool Attempt::finished() const {
  if (!linked() || !workers_->snapshots().finished()) return false;
  // A program that a stop has ended after one stage may have had more to train.
  const auto ended_well = std::ranges::count_if(endings_, [](const auto& entry) { return entry.second.first.ok(); });
  return !(workers_->has_stages() && stop_deadline_ && state_ == State::ending && ended_well < processes_);
}

bool Attempt::has_worker_under(int rank) const {
  return linked() && workers_->any_at_work() && (!request_.ranks || workers_->is_present(rank));
}

bool Attempt::is_done_on(int node) const {
  const Seat seat = run_.node_map.seats(request_.ranks).at(static_cast<std::size_t>(node));
  for (int rank = seat.first; rank < seat.first + seat.processes; ++rank) {
    if (!endings_.contains(rank) || !endings_.at(rank).first.ok()) return false;
  }
  return true;
}

void Attempt::on_rank_exit(int rank, policies::Ending ending) {
  exited_.insert(rank);
  const bool our_doing = stacks_dumped_ || (state_ == State::ending && ending.signal == SIGKILL);
  if (!our_doing) endings_.try_emplace(rank, ending, elapsed());
  if (state_ != State::running) return check_progress();
  const bool unsaved = linked() && workers_->unsaved();
  if (stop_deadline_) {
    // Each rank leaves in its own time. But without this one, the others could never save.
    if (unsaved && !has_worker_under(rank)) fail_after({});
  } else if (!ending.ok()) {
    fail_after(is_own_death(ending) ? 0ms : time_for_root_cause);
  } else if (unsaved && !workers_->restorer().waits_for(rank)) {
    fail_silently(rank, time_for_root_cause);
  }
  check_progress();
}

ToRank Attempt::on_hello(const from_rank::Hello& hello) {
  if (!linked()) {
    workers_.emplace(run_, committer_, writer_, request_.ranks ? processes_ : std::clamp(hello.ranks, 1, most_ranks),
                     Workers::Listener{[this](const Error& error) { on_error(error); },
                                       [this](policies::Finding finding) { on_finding(std::move(finding)); }});
    if (state_ == State::ending) workers_->snapshots().close();
  }
  try {
    workers_->join(hello);
  } catch (const Error& error) {
    on_error(error);
    return to_rank::Refused{error.what(), error.hint()};
  }
  return workers_->welcome(request_.run_dir);
}

void Attempt::on_message(int rank, const FromRank& message, const Files& files) {
  workers_->on_message(rank, message, files);
  check_progress();
}

void Attempt::on_worker_left(int rank) {
  workers_->on_left(rank);
  check_progress();
}

void Attempt::on_tick(const Vitals& vitals) {
  const auto step = [](const auto& entry) { return entry.second.heartbeat.step; };
  const bool stepped = !std::ranges::equal(vitals.pulses, vitals_.pulses, {}, step, step);
  if (stepped) last_step_ = elapsed();
  if (!linked() && state_ == State::running && vitals.output != vitals_.output) last_step_ = elapsed();
  vitals_ = vitals;
  if (linked()) workers_->on_vitals(vitals);
  if (state_ == State::running && !stop_deadline_) {
    // Ranks may be waiting for the writer, which has its own deadline.
    const auto waits = [](const auto& entry) { return entry.second.heartbeat.phase != Phase::train; };
    if (!writer_.idle() && std::ranges::any_of(vitals.pulses, waits)) hang_watch_.excuse(run_.now());
    // What follows finish(), such as an upload, has no heartbeat.
    const Vitals watched = finished() ? Vitals{.output = vitals.output, .at_prompt = vitals.at_prompt} : vitals;
    if (auto hang = hang_watch_.on_tick(watched, run_.now())) on_finding(std::move(*hang));
  }
  // The last steps may show only in the tick that follows the ranks' exit.
  if (state_ == State::running || (stepped && !failed_)) publish();
  check_progress();
}

void Attempt::on_sample(const PoolSample& sample) {
  sample_ = sample;
  hang_watch_.on_sample(sample, run_.now());
  if (!linked()) return;
  workers_->snapshots().on_sample(sample);
  check_growth();
}

void Attempt::check_growth() {
  if (state_ != State::running || stop_deadline_ || vitals_.pulses.empty() || !workers_->unsaved()) return;
  const policies::Heartbeat& first = vitals_.pulses.begin()->second.heartbeat;
  if (first.phase != Phase::train) return;
  const GrowthWatch::Outlook outlook = growth_watch_.on_sample(sample_, mapped_slot_bytes(), first.step, run_.now());
  if (outlook == GrowthWatch::Outlook::calm) return;
  workers_->snapshots().hurry();
  // Without the guard, only --memory-limit may end the pool: the limits of the kernel are left to the kernel.
  const auto& own_limit = run_.options.memory_limit;
  const bool may_end = run_.options.memory_guard ||
                       (own_limit && sample_.headroom == static_cast<std::int64_t>(*own_limit - sample_.memory));
  if (outlook == GrowthWatch::Outlook::last_chance && may_end && !last_step_to_fit_) last_step_to_fit_ = first.step + 1;
}

void Attempt::publish() {
  // More often at first, so that a short attempt leaves a record too.
  if (!all_exited() && run_.now() - last_published_ < std::clamp<Duration>(elapsed() / 20, 90ms, 500ms)) return;
  last_published_ = run_.now();
  Live live{.attempt = request_.attempt,
            .elapsed = elapsed(),
            .memory = sample_.memory,
            .memory_limit = sample_.limit,
            .slots = mapped_slot_bytes(),
            .rank_memory = sample_.by_rank};
  if (const SlotTable::Entry* staged = committer_.slots.newest()) live.staged_step = staged->staged.info.step;
  if (!vitals_.pulses.empty()) {
    const RankPulse& pulse = vitals_.pulses.begin()->second;
    const policies::Heartbeat& first = pulse.heartbeat;
    live.loss = pulse.loss;
    live.total_steps = pulse.total_steps;
    live.phase = first.phase;
    live.epoch = first.epoch;
    if (const auto begun = workers_->restorer().begun()) live.step = std::max(first.step, *begun);
  }
  run_.commands.publish(live);
}

void Attempt::on_commit_ended(const checkpoint::SnapshotInfo& info, const std::optional<Problem>& problem) {
  if (linked()) workers_->on_commit_ended(info, problem);
}

void Attempt::on_finding(policies::Finding finding) {
  if (state_ != State::running) return;
  stacks_dumped_ = finding.cause == Cause::hang;
  finding_ = std::move(finding);
  fail_after(time_for_stacks);
  stacks_dumped_ ? run_.pool.dump_stacks() : end();
}

void Attempt::on_error(const Error& error) {
  if (state_ != State::running) return;
  error_ = error;
  end();
}

void Attempt::on_node_lost() {
  if (state_ == State::ending) return;
  failed_ = true;
  // No snapshot can be completed now. But a wrapped trainer may be able to save by itself.
  if (linked()) return end();
  if (!stop_deadline_) run_.pool.signal_pool(SIGTERM);
  end_after(stop_deadline_ ? *stop_deadline_ - run_.now() : run_.options.stop_timeout);
}

void Attempt::stop(int signal) {
  if (stop_deadline_ || state_ != State::running) return;
  stop_deadline_ = run_.now() + run_.options.stop_timeout;
  linked() && !finished() ? workers_->snapshots().stop() : run_.pool.signal_pool(signal);
  check_progress();
}

void Attempt::fail_after(Duration wait) {
  failed_ = true;
  state_ = State::settling;
  settled_ = run_.now() + wait;
}

void Attempt::fail_silently(int rank, Duration wait) {
  // As in `train | tee log`, whose exit code is that of `tee`. Diagnosis must not take this rank for a bystander.
  failed_silently_ = true;
  endings_[request_.ranks ? rank : 0] = {{.code = 1}, elapsed()};
  fail_after(wait);
}

void Attempt::end() { end_after({}); }

void Attempt::end_after(Duration grace) {
  state_ = State::ending;
  if (linked()) workers_->snapshots().close();
  request_.linked = linked();
  run_.pool.end_pool(grace, request_);
}

void Attempt::check_progress() {
  if (state_ == State::settling) {
    const auto delivered = [this](int rank) { return linked() && workers_->snapshots().waits_for_peers_of(rank); };
    const Duration extra = std::ranges::any_of(exited_, delivered) ? time_for_shares : Duration{};
    if (all_exited() || run_.now() >= settled_ + extra) end();
  } else if (state_ == State::running && stop_deadline_) {
    check_stop();
  } else if (state_ == State::running && all_exited()) {
    publish();
    end_after(time_for_stragglers);
  } else if (state_ == State::running && linked()) {
    check_workers();
  }
}

void Attempt::check_stop() {
  const Duration left = *stop_deadline_ - run_.now();
  if (left <= Duration{}) {
    run_.commands.say(Tone::warning, "the trainer did not stop within --stop-timeout, and is being killed");
    end();
  } else if (linked() && workers_->have_nothing_to_save(vitals_)) {
    end();
  } else if (all_exited() && !(linked() && workers_->any_at_work())) {
    // A shell that was told to stop leaves its trainer behind, which should have the same time to save.
    end_after(linked() ? time_for_stragglers : left);
  }
}

void Attempt::check_workers() {
  if (last_step_to_fit_ && workers_->unsaved() && workers_->snapshots().last_staged_step() >= last_step_to_fit_) {
    return on_finding({.cause = Cause::host_memory,
                       .evidence = "memory was climbing to its limit, so the pool was saved and ended in time"});
  }
  for (const int rank : exited_) {
    if (!workers_->restorer().waits_for(rank)) continue;
    return on_error(Error(fmt::format("rank {} exited while the others wait for it in restore()", rank),
                          "every rank must create a Worker and call restore()"));
  }
  const auto& loss = workers_->first_loss();
  if (loss && run_.now() - loss->time > time_for_launcher && !vitals_.at_prompt && !sample_.debugged)
    fail_silently(loss->rank, {});
}

void Attempt::complete(policies::Evidence& evidence) {
  evidence.own_ranks = !request_.ranks;
  for (policies::RankEvidence& rank : evidence.ranks) {
    if (endings_.contains(rank.rank)) std::tie(rank.ending, rank.ended) = endings_.at(rank.rank);
    if (vitals_.pulses.contains(rank.rank)) rank.heartbeat = vitals_.pulses.at(rank.rank).heartbeat;
  }
  std::optional<policies::Finding>& finding = evidence.finding;
  if (!finding) finding = finding_;
  if (stacks_dumped_ && !finding->rank)
    finding->rank = evidence.own_ranks ? hang_watch_.rank_behind() : hang_watch_.stuck_rank(evidence.ranks);
  if (!linked()) {
    evidence.silence = elapsed() - last_step_;
    // Without -n, the one process that we started is no rank.
    if (finding && evidence.own_ranks) finding->rank.reset();
    if (evidence.silence < silence_of_one_step) collapse_after(last_step_, evidence.memory.history);
    return;
  }
  collapse_after(last_step_, evidence.memory.history);
  workers_->record_early_knobs();
  if (const auto& unsaved = workers_->snapshots().closing_problem(); unsaved && !finding) {
    const Cause cause = unsaved->trouble == Trouble::disk_full ? Cause::disk_full : Cause::program_error;
    finding = {cause, std::nullopt, "the last step could not be saved: " + unsaved->text};
  }
}

}  // namespace supervise::supervisor
