#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "policies/decision/history.h"
#include "policies/decision/memory.h"
#include "policies/decision/recipe.h"
#include "policies/decision/regression.h"
#include "policies/decision/remedies.h"
#include "policies/diagnosis/memory.h"
#include "supervise/policy.h"

namespace supervise {
namespace {

using policies::FailedConfig;
using policies::is_memory;
using policies::Knobs;
using policies::Regression;
using policies::Restrictions;

/// The last restart that --max-restarts allows tries every remedy at once, but only after this many failures. Otherwise
/// a small --max-restarts would send every knob to its floor straight away.
constexpr std::size_t failures_before_last_chance = 6;
/// How often an error from outside the program is retried without progress.
constexpr std::ptrdiff_t transient_retries = 2;
/// For other processes to let go of the GPU, before each restart in turn.
constexpr std::array waits_for_gpu{std::chrono::seconds(5), std::chrono::seconds(20), std::chrono::seconds(60)};

Decision restart(std::string reason) { return {.reason = std::move(reason)}; }
Decision give_up(std::string reason) { return {.action = Action::give_up, .reason = std::move(reason)}; }

/// Memory is sampled, so a job that held half of its limit may have passed it between two samples.
bool was_near_limit(const MemoryFacts& memory) {
  return memory.used && memory.limit && *memory.used >= *memory.limit / 2;
}

/// The default response to each cause, within what the user and the run's history allow.
class DefaultPolicy {
 public:
  DefaultPolicy(const Situation& situation, std::vector<Regression> regressions)
      : situation_(situation),
        failure_(situation.diagnosis),
        restrictions_{situation.keep_recipe, std::move(regressions)} {}

  [[nodiscard]] Decision decide() const {
    const Decision unchanged = restart("trying again unchanged");
    switch (failure_.cause) {
      case Cause::device_memory:
      case Cause::host_memory:
        if (auto decision = wait_for_gpu()) return *decision;
        if (situation_.adapt) return on_memory();
        return situation_.skips_left > 0 && fails_on_same_step() ? skip(situation_.knobs, "it does not fit")
                                                                 : unchanged;
      case Cause::killed:
        return situation_.adapt ? on_kill() : unchanged;
      case Cause::native_crash:
        return situation_.adapt ? on_crash() : unchanged;
      case Cause::shared_memory:
      case Cause::file_limit:
        return on_exhausted_resource();
      case Cause::hang:
      case Cause::peer_lost:
      case Cause::port_in_use:
        return restart("trying again unchanged, on a fresh port");
      case Cause::bad_checkpoint:
        if (!situation_.made_progress && policies::repeats_last_failure(situation_))
          return give_up("the same error came after going back a checkpoint, so the checkpoints may not be its cause");
        return {.roll_back = true, .reason = "going back to the checkpoint before it"};
      case Cause::diverged:
        if (situation_.skips_left > 0) return skip(situation_.knobs, "its loss was not finite");
        if (happened_before()) return give_up("it diverged again after going back to a good step");
        return {.roll_back = true, .reason = "going back to a good step, once"};
      case Cause::preempted:
        return {.action = Action::requeue, .reason = "it was preempted; run the same command to carry on"};
      case Cause::hardware:
        if (!happened_before()) return restart("the fault may pass; trying once more");
        return {.action = Action::requeue, .reason = "the hardware failed again; run the same command on another node"};
      case Cause::program_error:
      case Cause::disk_full:
        break;
    }
    return on_error();
  }

 private:
  [[nodiscard]] Decision restart_with(const Knobs& knobs, std::string reason) const {
    return {.changes = policies::changes_between(situation_.knobs, knobs), .reason = std::move(reason)};
  }

  [[nodiscard]] Decision skip(const Knobs& knobs, std::string_view why) const {
    Decision decision = restart_with(knobs, fmt::format("skipping the batch, since {} (--skip-batches allows {} more)",
                                                        why, situation_.skips_left - 1));
    decision.skip_batch = true;
    return decision;
  }

  [[nodiscard]] bool fails_on_same_step() const {
    return !situation_.history.empty() && failure_.step && situation_.history.back().diagnosis.step == failure_.step;
  }

  [[nodiscard]] std::optional<Decision> wait_for_gpu() const {
    const auto waited = static_cast<std::size_t>(
        std::ranges::count_if(policies::failures_without_progress(situation_),
                              [](const PastFailure& past) { return past.decision.wait.count() > 0; }));
    if (!failure_.memory.crowded || waited >= waits_for_gpu.size()) return std::nullopt;
    return Decision{.reason = "other processes hold the memory that it needs; trying again unchanged",
                    .wait = waits_for_gpu.at(waited)};
  }

  /// If this failure is the one that the lifted remedies were for, there is no need to search again.
  [[nodiscard]] std::optional<Decision> undo_lift() const {
    const auto is_alike = [&](const PastFailure& past) {
      return past.diagnosis.cause == failure_.cause && !past.decision.changes.empty() &&
             (past.diagnosis.phase == Phase::eval) == (failure_.phase == Phase::eval);
    };
    if (situation_.lifted.empty() || std::ranges::none_of(situation_.history, is_alike)) return std::nullopt;
    return Decision{.changes = situation_.lifted,
                    .reason = "the failure came back once the remedy was lifted, so the remedy is applied again"};
  }

  /// The user has allowed it, and it changes less than a cap would. But it is no cure for batches that are too large.
  [[nodiscard]] bool should_skip(const std::vector<FailedConfig>& failed) const {
    const bool is_smallest = failure_.memory.one_sample || !policies::step(situation_.knobs, Role::batch);
    if (situation_.skips_left == 0 || !is_smallest || (!is_memory(failure_.cause) && !fails_on_same_step()))
      return false;
    const auto harmless = policies::next_memory_remedy(failed, {true, restrictions_.regressions});
    return !harmless || harmless->cuts_ranks;
  }

  [[nodiscard]] bool happened_before() const {
    return std::ranges::any_of(policies::failures_since_start(situation_),
                               [&](const PastFailure& failure) { return failure.diagnosis.cause == failure_.cause; });
  }

  /// The failures since the last progress that call for the same remedies as the current one, which comes last.
  [[nodiscard]] std::vector<FailedConfig> memory_failures() const {
    return policies::failed_configs(situation_, [&](const Diagnosis& past) {
      return (is_memory(past.cause) || past.cause == Cause::killed) &&
             (past.cause == Cause::device_memory) == (failure_.cause == Cause::device_memory) &&
             (past.phase == Phase::eval) == (failure_.phase == Phase::eval);
    });
  }

  [[nodiscard]] std::optional<Decision> try_next_remedy(const std::vector<FailedConfig>& failed,
                                                        const std::string& why) const {
    // The remedies so far did not help, so they are undone.
    if (should_skip(failed)) return skip(failed.front().knobs, "it does not fit");
    const bool last_chance = situation_.restarts_left == 1 && failed.size() >= failures_before_last_chance;
    const auto remedy = policies::next_memory_remedy(failed, restrictions_, last_chance);
    if (!remedy) return std::nullopt;
    return restart_with(remedy->knobs, why + "trying " + remedy->description);
  }

  /// Says why the memory search has nothing left to try, if --keep-recipe or a regression is the reason.
  [[nodiscard]] std::optional<std::string> why_no_remedy(const std::vector<FailedConfig>& failed) const {
    if (const auto forbidden = policies::next_memory_remedy(failed, {.regressions = restrictions_.regressions})) {
      const auto risks = policies::result_changes(failed.front().knobs, forbidden->knobs);
      if (!risks.empty()) return "--keep-recipe forbids the next remedy, " + risks.front().text();
    }
    if (restrictions_.regressions.empty()) return std::nullopt;
    const Regression& last = restrictions_.regressions.back();
    if (last.is_current) return "no other remedy is left";
    return fmt::format("no remedy is left, since {} brought an error of its own ({})", last.change, last.error);
  }

  [[nodiscard]] Decision on_memory() const {
    if (auto decision = undo_lift()) return *decision;
    const auto failed = memory_failures();
    const bool repeated = failed.size() > 1;
    const auto last_step = repeated ? failed[failed.size() - 2].diagnosis.step : std::nullopt;
    if (failure_.memory.leak && (!repeated || (last_step && failure_.step > last_step))) {
      return restart("memory grew steadily, as in a leak, which a restart clears");
    }
    if (auto decision = try_next_remedy(failed, repeated ? "still out of memory: " : "")) return *decision;
    const auto why = why_no_remedy(failed);
    if (!repeated && !policies::repeats_last_failure(situation_))
      return restart(why.value_or("no setting is known that lowers its memory") + "; trying once more");
    const bool adapted = failed.front().knobs != situation_.knobs;
    return give_up(why.value_or(adapted ? "it runs out of memory with every setting as low as it may go"
                                        : "no setting is left that could lower its memory; --knob can name one"));
  }

  /// Takes one step of the memory search for a death that may have been for lack of memory, or may have been somebody's
  /// `kill`. It never takes ranks away, since that slows the run too much to do on a guess.
  [[nodiscard]] std::optional<Decision> try_memory_remedy_as_guess(bool keep_recipe) const {
    Restrictions restrictions = restrictions_;
    restrictions.keep_recipe |= keep_recipe;
    // When the guess must keep the recipe, it also avoids knobs whose caveat is only a minor one.
    Knobs knobs = situation_.knobs;
    for (Knob& knob : knobs) knob.changes_results |= keep_recipe && !knob.caveat.empty();
    const auto remedy = policies::next_memory_remedy({{failure_, knobs}}, restrictions);
    if (!remedy || remedy->cuts_ranks) return std::nullopt;
    return restart_with(remedy->knobs, "in case it was memory, trying " + remedy->description);
  }

  [[nodiscard]] Decision on_first_unexplained_death() const {
    const bool guessed_before = std::ranges::any_of(situation_.history, [](const PastFailure& failure) {
      const Cause cause = failure.diagnosis.cause;
      return (cause == Cause::killed || cause == Cause::native_crash) && failure.decision.action == Action::restart &&
             !failure.decision.changes.empty();
    });
    if (guessed_before && situation_.made_progress) return restart("it had made progress, so nothing more is changed");
    return try_memory_remedy_as_guess(!was_near_limit(failure_.memory)).value_or(restart("trying again unchanged"));
  }

  [[nodiscard]] Decision on_kill() const {
    const auto failed = memory_failures();
    if (failed.size() == 1) return on_first_unexplained_death();
    return try_next_remedy(failed, "killed again with no progress: ").value_or(restart("trying again unchanged"));
  }

  [[nodiscard]] Decision on_crash() const {
    const auto crashes =
        policies::failed_configs(situation_, [](const Diagnosis& past) { return past.cause == Cause::native_crash; });
    if (crashes.size() == 1) return on_first_unexplained_death();
    const auto same = std::ranges::count(crashes, failure_.location,
                                         [](const FailedConfig& failure) { return failure.diagnosis.location; });
    if (same == 1) return restart("it crashed in another place; trying again unchanged");

    const Knobs& original = crashes.front().knobs;
    const Knobs fewest_ranks = restrictions_.lower_to_floor(original, Role::ranks);
    // The first crash may have got no remedy, because the only ones could change results. A second crash in the same
    // place justifies trying one. But if the run may never have got past its first step, running on several ranks is
    // the likelier cause, so that is tested instead.
    const bool untried = std::cmp_equal(std::ranges::count(crashes, original, &FailedConfig::knobs), crashes.size());
    const bool under_way = failure_.step > 0 || std::ranges::any_of(situation_.history, &PastFailure::made_progress);
    if (untried && (under_way || fewest_ranks == original)) {
      if (auto decision = try_memory_remedy_as_guess(false)) return *decision;
    }
    if (std::ranges::count(crashes, fewest_ranks, &FailedConfig::knobs) == 0) {
      return restart_with(fewest_ranks, "the same crash again: trying as few ranks as possible");
    }
    return give_up("it crashes in the same way each time");
  }

  [[nodiscard]] Decision on_error() const {
    if (failure_.transient) {
      const auto retries = std::ranges::count_if(policies::failures_without_progress(situation_),
                                                 [](const PastFailure& past) { return past.diagnosis.transient; });
      if (retries < transient_retries) return restart("the error came from outside the program; trying again");
      return give_up("the error comes from outside the program, and has not passed yet");
    }
    if (policies::repeats_last_failure(situation_)) return give_up("it failed in the same way again");
    if (situation_.made_progress) return restart("it had made progress, so the error may pass; trying once more");
    return give_up("this attempt failed with an error before it had saved any new progress");
  }

  [[nodiscard]] std::optional<Knobs> allowed_step(Role role) const {
    auto knobs = situation_.adapt ? policies::step(situation_.knobs, role) : std::nullopt;
    return knobs && restrictions_.allow(situation_.knobs, *knobs) ? knobs : std::nullopt;
  }

  [[nodiscard]] Decision on_exhausted_resource() const {
    if (const auto knobs = allowed_step(Role::open_files); knobs && failure_.cause == Cause::file_limit)
      return restart_with(*knobs, "raising the limit on open files");
    if (const auto knobs = allowed_step(Role::loader_workers))
      return restart_with(*knobs, "trying fewer loader workers");
    return on_error();
  }

  const Situation& situation_;
  const Diagnosis& failure_;
  Restrictions restrictions_;
};

/// The last remedy has brought a new error. So the failure that it was for is decided again, without that remedy.
Decision undo_remedy(const Situation& situation, std::vector<Regression> regressions) {
  const Regression regression = regressions.back();
  // One rank is the last remedy and the simplest way to run. An error there is a bug in the program, which the earlier
  // kills had hidden, so undoing the remedy would not help.
  const auto is_one_rank = [](const Knob& knob) { return knob.role == Role::ranks && knob.value == 1; };
  if (std::ranges::any_of(regression.lowered, is_one_rank))
    return give_up(fmt::format("on one rank ({}) it fails with an error of its own", regression.change));

  const PastFailure& remedied = situation.history[regression.remedied];
  Situation again = situation;
  again.diagnosis = remedied.diagnosis;
  again.made_progress = remedied.made_progress;
  again.knobs = policies::with_changes(situation.knobs, policies::changes_between(situation.knobs, remedied.knobs));
  again.history.resize(regression.remedied);
  Decision decision = DefaultPolicy(again, std::move(regressions)).decide();
  decision.changes = policies::changes_between(situation.knobs, policies::with_changes(again.knobs, decision.changes));
  decision.reason = fmt::format("the error came right after {}, so that is undone; as for the failure before ({}), {}",
                                regression.change, remedied.diagnosis.summary, decision.reason);
  return decision;
}

}  // namespace

Decision default_policy(const Situation& situation) {
  auto regressions = policies::find_regressions(situation);
  if (situation.adapt && !regressions.empty() && regressions.back().is_current)
    return undo_remedy(situation, std::move(regressions));
  return DefaultPolicy(situation, std::move(regressions)).decide();
}

}  // namespace supervise
