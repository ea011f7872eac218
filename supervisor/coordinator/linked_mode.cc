#include "supervisor/coordinator/linked_mode.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "policies/diagnosis/wording.h"
#include "supervisor/coordinator/knob_set.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t max_knobs = 256;
constexpr std::size_t max_inexact_reasons = 8;
// Attached ranks have all joined before the collective with which DDP begins, which is before any of them restores.
constexpr Duration time_for_last_hello = std::chrono::seconds(10);
// Besides those that --keep-last keeps: one that shares no file with them, and one that is being written.
constexpr std::int64_t other_checkpoints = 2;
constexpr const char* same_release_hint = "use the `supervise` of the release that the trainer was built with";

}  // namespace

LinkedMode::LinkedMode(Run& run, Committer& committer, int ranks, bool attached)
    : run_(run), committer_(committer), workers_{run, ranks, attached} {
  if (!run.history.linked || run.history.linked->attached != attached) {
    event::Linked link = run.history.linked.value_or(event::Linked{});
    link.attached = attached;
    run.record(link);
  }
  begin_stage(0);
}

void LinkedMode::begin_stage(std::int64_t last_sequence) {
  stage_.emplace(Stage{Restorer(workers_, committer_, choice_),
                       Snapshots(workers_, committer_, KnobSet::max_slots(run_.history), last_sequence)});
}

void LinkedMode::enter_stage(const std::string& name) {
  if (!workers_.node_of_rank.empty()) passed_stages_.insert(choice_.stage.index);
  const Staged* staged = committer_.table.newest();
  const std::int64_t reached = std::max(run_.history.highest_step, staged != nullptr ? staged->info.step : 0);
  choice_ = choose_stage(run_.history, name, passed_stages_, {{run_.history.attempt, snapshots().sequence()}, reached});
  if (choice_.stage.index > 0 && !run_.history.stages.contains(choice_.stage.index))
    run_.say(Tone::note, fmt::format("beginning a new stage, '{}', whose steps are counted on from {}", name, reached));
  if (choice_.is_journalled()) run_.record(choice_.stage);

  leaving_.insert(stage_->present.begin(), stage_->present.end());
  workers_.node_of_rank.clear();
  const bool closed = snapshots().closed();
  begin_stage(snapshots().sequence());
  if (closed) close();
}

std::optional<Error> LinkedMode::objection(const from_rank::Hello& hello) const {
  if (hello.version != protocol_version) {
    return Error(fmt::format("the trainer's Worker speaks protocol {}, but this supervise speaks {}", hello.version,
                             protocol_version),
                 same_release_hint);
  }
  if (hello.ranks == workers_.ranks && hello.rank >= 0 && hello.rank < workers_.ranks) return std::nullopt;
  return Error(
      fmt::format("a Worker is rank {} of {}, but supervise started {}", hello.rank, hello.ranks, workers_.ranks),
      "leave -n out for a trainer that spawns its own ranks");
}

Error LinkedMode::second_worker(int rank) const {
  if (attached()) return Error("a second training has begun before the first has finished");
  const char* hint =
      finished() || (has_stages() && stage_->restoring)
          ? "to run several trainings in turn, give each Worker a `stage`, and finish() it before the next; or give "
            "each training run its own `supervise`"
      : run_.options.ranks ? "give each training run its own `supervise`, and let -n alone start the ranks"
                           : "for one rank on each node, give -n 1, as in `srun supervise -n 1 -- ./train`; otherwise "
                             "give each rank its own RANK, and each training run its own `supervise`";
  return Error(fmt::format("rank {} has created a second Worker", rank), hint);
}

ToRank LinkedMode::admit(int node, const from_rank::Hello& hello) {
  if (hello.attached && !attached()) return to_rank::Refused{};
  if (attached() && !hello.attached) {
    workers_.raise(Dismissal{"the program makes a Worker of its own", true, true});
    return to_rank::Refused{"this attempt is over"};
  }
  std::optional<Error> error = objection(hello);
  if (!error) {
    const bool next_stage = finished() && has_stages() && !hello.stage.empty();
    if (workers_.node_of_rank.empty() || next_stage) enter_stage(hello.stage);
    if (!workers_.node_of_rank.emplace(hello.rank, node).second) error = second_worker(hello.rank);
  }
  if (error) {
    workers_.raise_or_dismiss(*error);
    return attached() ? to_rank::Refused{} : to_rank::Refused{error->what(), error->hint()};
  }
  stage_->present.insert(hello.rank);
  if (std::ranges::count(hello.capabilities, capability::overlap) == 0) snapshots().forbid_overlap();
  if (std::ranges::count(hello.capabilities, capability::remote_slots) == 0) workers_.read_remote_slots = false;
  all_answer_at_failure_ &= std::ranges::count(hello.capabilities, capability::failure_snapshot) > 0;
  if (!all_answer_at_failure_) stage_->failure_snapshot.forbid();
  if (hello.snapshots_on_request) snapshots().take_only_on_request();
  return to_rank::Welcome{run_.run_dir,       run_.history.adapted, choice_.stage.index, choice_.stage.first_step,
                          choice_.superseded, batch_rules()};
}

BatchRules LinkedMode::batch_rules() const {
  const std::vector<Knob>& knobs = run_.history.command_knobs();
  const auto batch = std::ranges::find(knobs, Role::batch, &Knob::role);
  return {.may_retry = run_.options.adapt,
          .keep_recipe = run_.options.keep_recipe,
          .floor = attached() && batch != knobs.end() ? batch->floor : 1,
          .skipped = run_.history.skipped};
}

void LinkedMode::on_message(const report::Said& said) {
  const int rank = said.rank;
  Stage& stage = *stage_;
  // A Worker of an earlier stage may still report a metric, but it takes no part in this one.
  if (const auto* metric = std::get_if<from_rank::Metric>(&said.message)) return run_.record(*metric);
  if (!workers_.node_of_rank.contains(rank)) return;
  std::visit(Overloaded{[&](const from_rank::Declare& declare) { on_declared(rank, declare.knob); },
                        [&](const from_rank::Inexact& inexact) {
                          if (stage.inexact_reasons.size() < max_inexact_reasons)
                            stage.inexact_reasons.insert(inexact.reason);
                          if (stage.restoring) record_link();
                        },
                        [&](const from_rank::ChangedResults& changed) { run_.record_changed_results(changed.reason); },
                        [&](const from_rank::Ready&) {
                          if (!std::exchange(stage.restoring, true)) stage.restoring_since = run_.now;
                          record_link();
                          if (!stage.snapshots.closed()) stage.restorer.on_ready(rank);
                        },
                        [&](const from_rank::Loaded& loaded) {
                          if (!stage.snapshots.closed()) stage.restorer.on_loaded(rank, loaded);
                          if (choice_.superseded && stage.restorer.begun()) stage.snapshots.finish_without_saving();
                        },
                        [&](const from_rank::Measured& measured) {
                          stage.stepped |= rank == 0;
                          if (rank == 0 || !measured.resizable) record_link(measured.resizable);
                          stage.snapshots.on_measured(rank, measured.bytes);
                          fit_to_disk();
                        },
                        [&](const from_rank::Want& want) { stage.snapshots.on_want(rank, want); },
                        [&](const from_rank::Copying& copying) {
                          if (copying.slot == 0 || copying.slot == 1) committer_.table.drop(copying.slot);
                        },
                        [&](const from_rank::Taken& taken) {
                          const int owner = taken.for_rank.value_or(rank);
                          if (workers_.node_of_rank.contains(owner))
                            stage.snapshots.on_taken(owner, taken, said.has_slot);
                        },
                        [&](const from_rank::Leaving&) { stage.failure_snapshot.on_leaving(rank); },
                        [&](const from_rank::Can& can) { on_capability(rank, can.capability); },
                        [&](const from_rank::Collectives& answer) { collectives_[rank] = answer; },
                        [&](const from_rank::Diverged& diverged) {
                          workers_.raise(policies::Finding{Cause::diverged, rank, diverged.evidence});
                        },
                        [&](const from_rank::Detach& detach) {
                          if (attached()) workers_.raise(Dismissal{detach.reason, detach.restart, detach.restart});
                        },
                        [](const auto&) {}},
             said.message);
}

void LinkedMode::on_declared(int rank, const Knob& knob) {
  if (!parse_role(to_string(knob.role))) {
    const Error error(fmt::format("the knob '{}' has a role that this supervise does not know", knob.name),
                      same_release_hint);
    workers_.tell(rank, to_rank::Refused{error.what(), error.hint()});
    return workers_.raise(error);
  }
  std::vector<Knob>& declared = stage_->declared;
  auto known = std::ranges::find(declared, knob.name, &Knob::name);
  if (known == declared.end()) {
    if (declared.size() == max_knobs) return;
    known = declared.insert(known, knob);
  }
  // A knob changes results for as long as any rank says so.
  std::set<int>& with_caveat = stage_->ranks_with_caveat[knob.name];
  with_caveat.erase(rank);
  if (with_caveat.empty()) {
    known->changes_results = knob.changes_results;
    known->caveat = knob.caveat;
  }
  if (knob.changes_results) with_caveat.insert(rank);
  if (!knob.label.empty()) known->label = knob.label;
  known->first = std::max(known->first, knob.first);
  known->in_place &= knob.in_place;
  if (stage_->restoring) record_link();
}

void LinkedMode::on_capability(int rank, const std::string& name) {
  if (name == capability::stop && !snapshots().only_on_request()) stage_->ranks_that_stop.insert(rank);
  stage_->can_skip |= name == capability::skip;
  stage_->reorders_sums |= name == capability::reorder_sums;
  stage_->sharded |= name == capability::shards;
  if (stage_->sharded) stage_->failure_snapshot.require_all_ranks();
  if (stage_->restoring) record_link();
}

void LinkedMode::record_link(std::optional<bool> resizable) {
  // The record is of the stage that trains. But after a restart, the earlier ones must load too.
  if (choice_.superseded) return;
  const event::Linked& before = *run_.history.linked;
  event::Linked link{stage_->declared,
                     resizable.value_or(before.resizable),
                     fmt::format("{}", fmt::join(stage_->inexact_reasons, "; ")),
                     attached(),
                     stage_->can_skip || (before.can_skip && !stage_->stepped),
                     stage_->sharded || (before.sharded && !stage_->stepped),
                     stage_->reorders_sums || (before.reorders_sums && !stage_->stepped)};
  for (const auto& [index, stage] : run_.history.stages)
    link.resizable &= index == choice_.stage.index || stage.resizable;
  // Some reasons show only in a step, so until there has been one, those of the last attempt stand.
  if (link.inexact.empty() && !stage_->stepped) link.inexact = before.inexact;
  if (link != before) run_.record(link);
}

void LinkedMode::fit_to_disk() {
  const auto bytes = snapshots().bytes();
  if (!attached() || !bytes || !committer_.disk || finished()) return;
  const auto [free, used] = *committer_.disk;
  const std::uint64_t budget = (free + used) / 2;
  const auto fitting = static_cast<std::int64_t>(budget / std::max<std::uint64_t>(*bytes, 1)) - other_checkpoints;
  const std::string each = policies::size_in_words(*bytes);
  if (fitting < 1 || used + *bytes > budget) {
    return workers_.raise(
        Dismissal{fmt::format("checkpoints of {} each would take over half of the {} that is free for {}", each,
                              policies::size_in_words(free + used), run_.name)});
  }
  const int kept = static_cast<int>(std::min<std::int64_t>(fitting, run_.options.keep.last));
  if (std::exchange(committer_.max_keep_last, kept) == kept) return;
  run_.say(
      Tone::note,
      fmt::format("a checkpoint takes up to {}; with the last {} and two more for safety, that is up to {}, of {} free",
                  each, kept, policies::size_in_words(*bytes * static_cast<std::uint64_t>(kept + other_checkpoints)),
                  policies::size_in_words(free + used)));
}

void LinkedMode::on_left(int rank) {
  if (const auto earlier = leaving_.find(rank); earlier != leaving_.end())
    return static_cast<void>(leaving_.erase(earlier));
  stage_->present.erase(rank);
  if (!has_unsaved_steps()) return;
  stage_->failure_snapshot.on_gone(rank);
  if (!first_departure_) first_departure_ = {rank, run_.now};
}

void LinkedMode::on_failure(std::optional<int> rank) {
  if (has_unsaved_steps()) rank ? stage_->failure_snapshot.on_gone(*rank) : stage_->failure_snapshot.begin();
}

void LinkedMode::count_collectives() {
  if (!all_answer_at_failure_ || workers_.ranks == 1) return;
  asked_for_collectives_ = stage_->present.size();
  run_.tell_workers(to_rank::CountCollectives{});
}

const RankPulse* LinkedMode::first_pulse() const {
  const auto begun = stage_->restorer.begun();
  const bool has_stepped = begun && !pulses_.empty() && pulses_.begin()->second.heartbeat.step > *begun;
  return has_stepped && has_unsaved_steps() ? &pulses_.begin()->second : nullptr;
}

void LinkedMode::on_commit_ended(const Committer::Outcome& outcome) {
  snapshots().on_commit_ended(outcome);
  fit_to_disk();
  if (!finished() || !choice_.is_journalled() || choice_.stage.last) return;
  choice_.stage.last = run_.history.newest;
  choice_.stage.resizable = run_.history.linked->resizable;
  run_.record(choice_.stage);
}

void LinkedMode::on_memory_short(const report::MemoryShort& report) {
  if (report.relief == Relief::release_slots) return snapshots().give_up_slots("memory is short");
  if (!has_unsaved_steps()) return;
  snapshots().hurry();
  if (report.relief == Relief::save_and_end && !last_step_to_fit_) last_step_to_fit_ = report.step + 1;
}

bool LinkedMode::on_vitals(const Vitals& vitals) {
  const auto step = [](const auto& entry) { return entry.second.heartbeat.step; };
  const bool stepped = !std::ranges::equal(vitals.pulses, pulses_, {}, step, step);
  pulses_ = vitals.pulses;
  if (stage_->restorer.begun() && std::ssize(pulses_) == workers_.ranks) {
    std::vector<std::int64_t> steps(pulses_.size());
    std::ranges::transform(pulses_, steps.begin(), step);
    snapshots().on_steps(std::move(steps));
  }
  return stepped;
}

std::optional<Alarm> LinkedMode::advance(const Vitals& vitals) {
  if (!snapshots().closed()) stage_->restorer.advance();
  const auto begun = stage_->restorer.begun();
  stage_->failure_snapshot.advance(workers_, snapshots(), vitals.pulses,
                                   begun ? std::max(begun, snapshots().last_staged_step()) : std::nullopt);
  snapshots().advance();
  if (attached() && stage_->restoring && !all_joined() && !committer_.has_saved() &&
      run_.now - stage_->restoring_since > time_for_last_hello) {
    workers_.raise(Dismissal{
        fmt::format("only {} of the {} ranks run under this supervisor", workers_.node_of_rank.size(), workers_.ranks),
        true});
  }
  if (last_step_to_fit_ && has_unsaved_steps() && snapshots().last_staged_step() >= last_step_to_fit_) {
    workers_.raise(policies::Finding{
        .cause = Cause::host_memory,
        .evidence = "memory was climbing to its limit, so supervise saved the trainer's state and ended it in time"});
  }
  return std::exchange(workers_.alarm, std::nullopt);
}

void LinkedMode::stop(int signal) {
  // The ranks will leave by themselves on the next snapshot, so they need not be killed for their memory.
  last_step_to_fit_.reset();
  finished() ? run_.broadcast(order::Signal{signal}) : snapshots().stop();
}

bool LinkedMode::has_nothing_to_save() const {
  if (!stage_->restorer.begun() || (snapshots().only_on_request() && !finished())) return true;
  // An evaluation may outlast the grace period, but its step is staged.
  const std::vector<const Staged*> staged = committer_.restorable();
  const std::int64_t safe = staged.empty() ? run_.history.durable_step() : staged.front()->info.step;
  return has_unsaved_steps() && !pulses_.empty() && std::ranges::all_of(pulses_, [&](const auto& entry) {
           return entry.second.heartbeat.phase == Phase::eval && entry.second.heartbeat.step == safe;
         });
}

void LinkedMode::describe(Live& live) const {
  if (pulses_.empty()) return;
  const RankPulse& first = pulses_.begin()->second;
  live.loss = first.loss;
  live.total_steps = first.total_steps;
  live.phase = first.heartbeat.phase;
  live.epoch = first.heartbeat.epoch;
  if (const auto begun = stage_->restorer.begun()) live.step = std::max(first.heartbeat.step, *begun);
}

void LinkedMode::complete(policies::Evidence& evidence, policies::Elapsed /*silence*/) {
  for (policies::RankEvidence& rank : evidence.ranks) {
    if (pulses_.contains(rank.rank)) rank.heartbeat = pulses_.at(rank.rank).heartbeat;
  }
  // The trainer may have died before it called restore(), which is when its knobs are usually journalled.
  if (stage_->declared.size() > run_.history.linked->knobs.size()) record_link();
  if (const auto& problem = snapshots().closing_problem(); problem && !evidence.finding) {
    const Cause cause = problem->trouble == Trouble::disk_full ? Cause::disk_full : Cause::program_error;
    evidence.finding = {cause, std::nullopt, "the last step could not be saved: " + problem->text};
  }
}

}  // namespace supervise::supervisor
