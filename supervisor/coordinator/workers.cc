#include "supervisor/coordinator/workers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/coordinator/knob_set.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t most_knobs = 256;
constexpr std::size_t max_inexact_reasons = 8;

}  // namespace

Workers::Workers(Run& run, Committer& committer, WriterQueue& writer, int ranks, Listener listener)
    : run_(run), committer_(committer), writer_(writer), ranks_(ranks), listener_(std::move(listener)) {
  if (!run.history.linked) run.record(event::Linked{});
  reset_for_stage();
}

void Workers::reset_for_stage() {
  const std::int64_t sequence = snapshots_ ? snapshots_->sequence() : 0;
  const bool closed = snapshots_ && snapshots_->closed();
  restorer_.emplace(run_, committer_, writer_, ranks_, choice_, listener_.on_error);
  snapshots_.emplace(run_, committer_, ranks_, KnobSet::most_slots(run_.history), sequence,
                     [this](const Problem& problem, std::optional<int> rank) { on_alarm(problem, rank); });
  if (closed) snapshots_->close();
  leaving_.insert(present_.begin(), present_.end());
  joined_.clear();
  present_.clear();
  declared_.clear();
  ranks_with_caveat_.clear();
  inexact_reasons_.clear();
  restoring_ = stepped_ = false;
}

void Workers::enter_stage(const std::string& name) {
  if (!joined_.empty()) passed_stages_.insert(choice_.stage.index);
  const SlotTable::Entry* staged = committer_.slots.newest();
  const std::int64_t reached = std::max(run_.history.highest_step, staged != nullptr ? staged->staged.info.step : 0);
  choice_ = choose_stage(run_.history, name, passed_stages_, {{run_.history.attempt, snapshots_->sequence()}, reached});
  if (choice_.stage.index > 0 && !run_.history.stages.contains(choice_.stage.index)) {
    run_.commands.say(Tone::note,
                      fmt::format("beginning a new stage, '{}', whose steps are counted on from {}", name, reached));
  }
  if (choice_.is_journalled()) run_.record(choice_.stage);
  reset_for_stage();
}

void Workers::join(const from_rank::Hello& hello) {
  if (hello.version != protocol_version) {
    throw Error(fmt::format("the trainer's Worker speaks protocol {}, but this supervise speaks {}", hello.version,
                            protocol_version),
                "use the `supervise` of the release that the trainer was built with");
  }
  if (hello.ranks != ranks_ || hello.rank < 0 || hello.rank >= ranks_) {
    throw Error(fmt::format("a Worker is rank {} of {}, but the pool has {}", hello.rank, hello.ranks, ranks_),
                "leave -n out for a trainer that spawns its own ranks");
  }
  const bool next_stage = snapshots_->finished() && has_stages() && !hello.stage.empty();
  if (joined_.empty() || next_stage) enter_stage(hello.stage);
  if (!joined_.insert(hello.rank).second) {
    if (snapshots_->finished() || (has_stages() && restoring_)) {
      throw Error(fmt::format("rank {} has created a second Worker", hello.rank),
                  "to run several trainings in turn, give each Worker a `stage`, and finish() it before the next; or "
                  "give each training run its own `supervise`");
    }
    throw Error(fmt::format("rank {} has created a second Worker", hello.rank),
                run_.options.ranks
                    ? "give each training run its own `supervise`, and let -n alone start the ranks"
                    : "for one rank on each node, give -n 1, as in `srun supervise -n 1 -- ./train`; otherwise give "
                      "each rank its own RANK, and each training run its own `supervise`");
  }
  present_.insert(hello.rank);
}

to_rank::Welcome Workers::welcome(const std::filesystem::path& run_dir) const {
  return {run_dir, run_.history.adapted, choice_.stage.index, choice_.stage.first_step, choice_.superseded};
}

void Workers::on_message(int rank, const FromRank& message, const Files& files) {
  std::visit(Overloaded{[&](const from_rank::Declare& declare) { on_declared(rank, declare.knob); },
                        [&](const from_rank::Inexact& inexact) {
                          if (inexact_reasons_.size() < max_inexact_reasons) inexact_reasons_.insert(inexact.reason);
                          if (restoring_) record_link(run_.history.linked->resizable);
                        },
                        [&](const from_rank::Ready&) {
                          restoring_ = true;
                          record_link(run_.history.linked->resizable);
                          if (!snapshots_->closed()) restorer_->on_ready(rank);
                        },
                        [&](const from_rank::Loaded& loaded) {
                          if (!snapshots_->closed()) restorer_->on_loaded(rank, loaded);
                          if (choice_.superseded && restorer_->begun()) snapshots_->finish_without_saving();
                        },
                        [&](const from_rank::Measured& measured) {
                          stepped_ |= rank == 0;
                          if (rank == 0 || !measured.resizable) record_link(measured.resizable);
                        },
                        [&](const from_rank::Metric& metric) { run_.record(metric); },
                        [&](const from_rank::Diverged& diverged) {
                          listener_.on_finding({Cause::diverged, rank, diverged.evidence});
                        },
                        [](const auto&) {}},
             message);
  snapshots_->on_message(rank, message, files);
}

void Workers::on_commit_ended(const checkpoint::SnapshotInfo& info, const std::optional<Problem>& problem) {
  snapshots_->on_commit_ended(info, problem);
  if (!snapshots_->finished() || !choice_.is_journalled() || choice_.stage.last) return;
  choice_.stage.last = run_.history.newest;
  choice_.stage.resizable = run_.history.linked->resizable;
  run_.record(choice_.stage);
}

void Workers::on_left(int rank) {
  if (const auto earlier = leaving_.find(rank); earlier != leaving_.end())
    return static_cast<void>(leaving_.erase(earlier));
  present_.erase(rank);
  if (unsaved() && !first_loss_) first_loss_ = {rank, run_.now()};
}

void Workers::on_vitals(const Vitals& vitals) {
  if (!snapshots_->closed()) restorer_->on_tick();
  if (!restorer_->begun() || std::cmp_not_equal(vitals.pulses.size(), ranks_)) return;
  std::vector<std::int64_t> steps(vitals.pulses.size());
  std::ranges::transform(vitals.pulses, steps.begin(), [](const auto& entry) { return entry.second.heartbeat.step; });
  snapshots_->on_steps(std::move(steps));
}

void Workers::on_alarm(const Problem& problem, std::optional<int> rank) const {
  if (problem.trouble == Trouble::not_finite) return listener_.on_finding({Cause::diverged, rank, problem.text});
  listener_.on_error(Error("the ranks disagree: " + problem.text,
                           "average the gradients over the ranks before each update, and build the model from the same "
                           "seed on all; only state that is meant to differ should be tracked as per-rank"));
}

void Workers::on_declared(int rank, const Knob& knob) {
  auto known = std::ranges::find(declared_, knob.name, &Knob::name);
  if (known == declared_.end()) {
    if (declared_.size() == most_knobs) return;
    known = declared_.insert(known, knob);
  }
  // A knob changes results for as long as any rank says so.
  std::set<int>& with_caveat = ranks_with_caveat_[knob.name];
  with_caveat.erase(rank);
  if (with_caveat.empty()) {
    known->changes_results = knob.changes_results;
    known->caveat = knob.caveat;
  }
  if (knob.changes_results) with_caveat.insert(rank);
  if (!knob.label.empty()) known->label = knob.label;
  if (restoring_) record_link(run_.history.linked->resizable);
}

void Workers::record_link(bool resizable) {
  // The record is of the stage that trains. But after a restart, the earlier ones must load too.
  if (choice_.superseded) return;
  for (const auto& [index, stage] : run_.history.stages) resizable &= index == choice_.stage.index || stage.resizable;
  event::Linked link{declared_, resizable, fmt::format("{}", fmt::join(inexact_reasons_, "; "))};
  // Some reasons show only in a step, so until there has been one, those of the last attempt stand.
  if (link.inexact.empty() && !stepped_) link.inexact = run_.history.linked->inexact;
  if (run_.history.linked != link) run_.record(link);
}

void Workers::record_early_knobs() {
  if (declared_.size() > run_.history.linked->knobs.size()) record_link(run_.history.linked->resizable);
}

bool Workers::have_nothing_to_save(const Vitals& vitals) const {
  if (!restorer_->begun()) return true;
  // An evaluation may outlast the grace period, but its step is staged.
  const std::vector<Staged> staged = committer_.restorable();
  const std::int64_t safe = staged.empty() ? run_.history.durable_step() : staged.front().info.step;
  return unsaved() && !vitals.pulses.empty() && std::ranges::all_of(vitals.pulses, [&](const auto& entry) {
           return entry.second.heartbeat.phase == Phase::eval && entry.second.heartbeat.step == safe;
         });
}

}  // namespace supervise::supervisor
