// The part of RunLoop that judges an attempt once its pool has ended.
#include <fmt/format.h>

#include <algorithm>

#include "policies/decision/advice.h"
#include "policies/decision/decide.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/coordinator/post_mortem.h"
#include "supervisor/coordinator/run_loop.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {
namespace {

constexpr const char* resume_advice =
    "It failed after it was told to resume, so first check the resume knob with --dry-run: an option that takes a word "
    "rather than a path needs on=WORD. ";

bool sets_checkpoint_options(const Options& options) {
  const Keep usual;
  return !std::holds_alternative<Automatic>(options.checkpoint_every) || options.keep.last != usual.last ||
         options.keep.every != usual.every || !options.keep.lowest.empty() || !options.keep.highest.empty();
}

}  // namespace

void RunLoop::on_pool_ended(Remains remains) {
  if (state_ != State::running) return;
  remains_ = std::move(remains);
  if (const auto& saves = remains_.wrapped.saves)
    run_.record(event::Saved{run_.history.attempt, remains_.lasted, *saves});
  if (attempt_) {
    tell_outlook();
    // --memory-limit never counts slots against the pool, so they cannot be why it struck.
    if (!remains_.evidence.finding) remains_.evidence.memory.slots = slot_usage().total;
    attempt_->complete(remains_.evidence);
  }
  state_ = State::vetting;
  std::vector<Staged> staged = committer_.restorable();
  if (staged.empty() || impatient_ || (attempt_ && attempt_->finished() && !attempt_->failed())) return on_vetted({});
  run_.pool.vet(std::move(staged));
}

void RunLoop::on_vetted(std::optional<checkpoint::SnapshotId> good) {
  if (state_ != State::vetting) return;
  committer_.slots.keep_only(good);
  judge();
  // Whatever comes next, the newest good step should also survive the supervisor.
  committer_.advance();
  on_writer_progress();
}

void RunLoop::judge() {
  committer_.slots.queue_newest();
  if (remains_.survivor) {
    return on_error(Error(fmt::format("{} survives SIGKILL, so no new attempt can start", *remains_.survivor),
                          "it is stuck in a driver or a file system: run the same command on another node"),
                    exit_code::stopped);
  }
  if (!attempt_) return on_failure();
  if (attempt_->error()) return on_error(*attempt_->error(), exit_code::own_error);
  if (attempt_->finished() && !attempt_->failed()) return on_success();
  if (stop_signal_) return conclude_stopped();
  if (attempt_->failed()) return on_failure();
  if (!remains_.wrapped.hidden_failure) return on_success();
  remains_.evidence.finding = remains_.wrapped.hidden_failure;
  on_failure();
}

void RunLoop::on_success() {
  if (!attempt_->linked() && sets_checkpoint_options(run_.options)) {
    run_.commands.say(
        Tone::warning,
        "--checkpoint-every and --keep-* did nothing: the trainer links no Worker, so it saves in its own way");
  }
  conclude({.state = RunState::finished, .exit_code = exit_code::finished});
}

bool RunLoop::made_progress() const {
  const History& history = run_.history;
  if (history.linked) {
    const SlotTable::Entry* staged = committer_.slots.newest();
    const bool ours = staged != nullptr && staged->staged.info.id.attempt == history.attempt;
    return std::max(history.highest_step, ours ? staged->staged.info.step : 0) > history.highest_before_attempt;
  }
  const std::vector<SavedCheckpoint>& progress = history.saves.progress;
  if (remains_.wrapped.newest) return !progress.empty() && progress.back().attempt == history.attempt;
  // A trainer that always starts from zero and dies at the same point lives long each time, but no longer.
  return remains_.lasted > std::max(long_life, history.last_lifetime * 11 / 10);
}

Diagnosis RunLoop::diagnose() const {
  if (!attempt_) return diagnose_recovered(run_, remains_.evidence);
  const auto ranks = knobs_.ranks(run_.history);
  Diagnosis diagnosis = diagnose_attempt(run_, *attempt_, ranks, remains_.evidence);
  const bool symptom = diagnosis.cause == Cause::peer_lost || diagnosis.cause == Cause::hang;
  if (!loss_ || (loss_is_blameless_ && !symptom)) return diagnosis;
  return diagnose_loss(run_, *loss_, made_progress(), ranks, remains_.evidence);
}

void RunLoop::on_failure() {
  const History& history = run_.history;
  const auto forgiven = static_cast<std::ptrdiff_t>(history.forgiven);
  Situation situation{.diagnosis = diagnose(),
                      .made_progress = made_progress(),
                      .knobs = knobs_.offered(history),
                      .history = {history.failures.begin() + forgiven, history.failures.end()},
                      .adapt = run_.options.adapt,
                      .keep_recipe = run_.options.keep_recipe};
  situation.diagnosis.advice = policies::advice_for(situation.diagnosis, situation.knobs);
  const bool was_told_to_resume =
      !history.linked && history.resume && history.resume->from == ResumePoint::From::checkpoint;
  if (was_told_to_resume && !situation.made_progress && situation.diagnosis.cause == Cause::program_error &&
      !situation.diagnosis.transient)
    situation.diagnosis.advice = resume_advice + situation.diagnosis.advice;
  Decision decision = policies::decide(situation, run_.options.max_restarts, run_.options.policy);
  // Whoever has run the command again wants an attempt.
  if (!attempt_ && decision.action != Action::restart) decision = {.reason = "trying again unchanged"};
  // A command line that was written for torchrun often allows no restart, and means only those within the job.
  if (loss_ && situation.diagnosis.cause == Cause::peer_lost && run_.options.max_restarts == 0) {
    decision = {.action = Action::requeue, .reason = "a node was lost; run the same command again on every node"};
  }

  event::Failure event{.attempt = history.attempt,
                       .lasted = remains_.lasted,
                       .failure = {situation.diagnosis, situation.made_progress, situation.knobs, decision},
                       .adapted = knobs_.after(history, decision.changes)};
  if (decision.roll_back) reject_restore_point(event);
  run_.record(event);
  run_.commands.say(Tone::note, describe(situation.diagnosis));

  if (decision.action == Action::restart) {
    to_announce_ = event.failure;
    state_ = State::freeing_slots;
    return;
  }
  run_.commands.say(Tone::error, describe_ending(event.failure, attempt_folder(run_.name, history.attempt).string()));
  const int own_code = situation.diagnosis.exit_code;
  if (decision.action == Action::requeue) {
    conclude({.state = RunState::stopped, .exit_code = exit_code::stopped, .reason = decision.reason});
  } else {
    const bool misleading = own_code == exit_code::stopped || own_code == exit_code::finished;
    conclude(
        {.state = RunState::failed, .exit_code = misleading ? exit_code::failed : own_code, .reason = decision.reason});
  }
}

void RunLoop::reject_restore_point(event::Failure& event) {
  const Cause cause = event.failure.diagnosis.cause;
  if (!run_.history.linked) {
    const auto& resume = run_.history.resume;
    if (cause == Cause::bad_checkpoint) {
      // An attempt that had no checkpoint to load failed on some other file.
      if (resume) event.rejected_path = resume->suspect;
    } else if (remains_.wrapped.newest) {
      event.rejected_path = remains_.wrapped.newest->path;
    }
    return;
  }
  // Ours are finite and checksummed, so neither cause is a reason to doubt the newest.
  if (cause == Cause::diverged || cause == Cause::bad_checkpoint) return;
  const std::vector<Staged> staged = committer_.restorable();
  const auto newest = staged.empty() ? run_.history.newest : staged.front().info;
  if (newest) event.rejected = newest->id;
  committer_.slots.keep_only(std::nullopt);
}

}  // namespace supervise::supervisor
