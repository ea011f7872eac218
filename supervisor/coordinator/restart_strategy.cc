#include "supervisor/coordinator/restart_strategy.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/coordinator/narration.h"

namespace supervise::supervisor {
namespace {

class LinkedRestart final : public RestartStrategy {
 public:
  LinkedRestart(Run& run, Committer& committer) : run_(run), history_(run.history), committer_(committer) {}

  [[nodiscard]] bool made_progress(const AttemptResult& result) const override {
    const Staged* staged = committer_.table.newest();
    const bool ours = staged != nullptr && staged->info.id.attempt == history_.attempt;
    const std::int64_t gained =
        std::max(history_.highest_step, ours ? staged->info.step : 0) - history_.highest_before_attempt;
    // A trainer that always fails in its second step would otherwise be restarted once for each step of the run.
    constexpr std::int64_t crawl = 2;
    const bool may_crawl =
        !result.has_taken_snapshot && !result.pulses.empty() && history_.failures.size() > history_.forgiven;
    return history_.lifted_since_failure || gained > (may_crawl ? crawl : 0);
  }

  [[nodiscard]] std::string advice(const Situation& /*situation*/) const override { return ""; }

  void roll_back(const AttemptResult& /*result*/, event::Failure& failure) override {
    // Our checkpoints are finite and checksummed, so neither cause is a reason to doubt the newest.
    const Cause cause = failure.failure.diagnosis.cause;
    if (cause == Cause::diverged || cause == Cause::bad_checkpoint) return;
    if (const auto point = restore_point()) failure.rejected = point->id;
    committer_.table.keep_only(std::nullopt);
  }

  void announce(const AttemptPlan& plan, const std::optional<PastFailure>& failure) const override {
    if (!failure) {
      // Once there is a checkpoint of ours, the Worker loads that over the trainer's own, and the Restorer says so.
      if (plan.resumes_from && !history_.newest) run_.say(Tone::note, "resuming " + plan.resume);
      return;
    }
    const auto point = restore_point();
    if (point && history_.rejected.contains(point->id))
      return run_.say(Tone::note, describe_restart("from an earlier checkpoint", *failure));
    const std::vector<const Staged*> staged = committer_.restorable();
    const bool from_memory = !staged.empty() && staged.front()->remote_slots_for(head_node).has_value();
    const auto step = point ? std::optional(point->step) : std::nullopt;
    run_.say(Tone::note, describe_restart(describe_resume(history_, *failure, step, from_memory), *failure));
  }

 private:
  [[nodiscard]] std::optional<checkpoint::SnapshotInfo> restore_point() const {
    const std::vector<const Staged*> staged = committer_.restorable();
    return staged.empty() ? history_.newest : staged.front()->info;
  }

  Run& run_;
  const History& history_;
  Committer& committer_;
};

class WrappedRestart final : public RestartStrategy {
 public:
  explicit WrappedRestart(Run& run) : run_(run), history_(run.history) {}

  [[nodiscard]] bool made_progress(const AttemptResult& result) const override {
    const std::vector<SavedCheckpoint>& progress = history_.saves.progress;
    if (result.wrapped.newest) return !progress.empty() && progress.back().attempt == history_.attempt;
    // A trainer that always starts from zero and dies at the same point lives long each time, but no longer.
    return result.lasted > std::max(long_life, history_.last_lifetime * 11 / 10);
  }

  [[nodiscard]] std::string advice(const Situation& situation) const override {
    const bool was_told_to_resume = history_.resume && history_.resume->from == ResumePoint::From::checkpoint;
    const bool is_bug = situation.diagnosis.cause == Cause::program_error && !situation.diagnosis.transient;
    const bool has_trained = situation.made_progress || situation.diagnosis.step.value_or(0) > 0;
    if (!was_told_to_resume || !is_bug || has_trained) return "";
    return "It failed after it was told to resume, so first check with --dry-run how it is told: an option that takes "
           "a word rather than a path needs on=WORD. ";
  }

  void roll_back(const AttemptResult& result, event::Failure& failure) override {
    if (failure.failure.diagnosis.cause == Cause::bad_checkpoint) {
      // An attempt that had no checkpoint to load failed on some other file.
      if (history_.resume) failure.rejected_path = history_.resume->suspect;
    } else if (result.wrapped.newest) {
      failure.rejected_path = result.wrapped.newest->path;
    }
  }

  void announce(const AttemptPlan& plan, const std::optional<PastFailure>& failure) const override {
    const Tone tone = plan.resumes_from ? Tone::note : Tone::warning;
    if (failure && plan.resume.empty() && history_.newest) {
      // A Worker has saved it with no supervisor, and has yet to join this one.
      run_.say(Tone::note, describe_restart(fmt::format("from step {}", history_.newest->step), *failure));
    } else if (failure) {
      const char* unknown =
          "FROM THE START, unless the trainer resumes by itself: no checkpoint of its own is known (add --knob "
          "resume=FLAG)";
      run_.say(tone, describe_restart(plan.resume.empty() ? unknown : plan.resume, *failure));
    } else if (plan.resumes_from) {
      run_.say(tone, "resuming " + plan.resume);
    } else if (!plan.resume.empty() && history_.attempt > 0) {
      run_.say(tone, "starting again " + plan.resume);
    }
  }

 private:
  Run& run_;
  const History& history_;
};

}  // namespace

std::unique_ptr<RestartStrategy> restart_strategy(Run& run, Committer& committer) {
  if (run.history.linked) return std::make_unique<LinkedRestart>(run, committer);
  return std::make_unique<WrappedRestart>(run);
}

}  // namespace supervise::supervisor
