// Remedies that can change results come last and need evidence, and one that breaks the trainer is undone.
#include "policies/decision/recipe.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "policies/decision/advice.h"
#include "policies/diagnosis/advice.h"
#include "tests/policies/decision/samples.h"
#include "tests/policies/decision/simulated_run.h"

namespace supervise::policies {
namespace {

using testing::HasSubstr;

Knob risky(Knob knob) {
  knob.changes_results = true;
  return knob;
}

Diagnosis error(std::string summary) { return {.cause = Cause::program_error, .summary = std::move(summary)}; }

const MemoryFacts far_from_limit{.used = 2, .limit = 100};

TEST(Recipe, IsKeptOnlyByTheSameGlobalBatchFromKnobsWithNoCaveat) {
  EXPECT_TRUE(keeps_recipe({batch(8), accumulation(1)}, {batch(4), accumulation(2)}));
  EXPECT_TRUE(keeps_recipe({micro_batch(8), ranks(2)}, {micro_batch(3), ranks(1)}));
  EXPECT_FALSE(keeps_recipe({batch(8)}, {batch(4)}));
  EXPECT_FALSE(keeps_recipe({batch(3), accumulation(8)}, {batch(1), accumulation(16)}));
  EXPECT_FALSE(keeps_recipe({batch(1), accumulation(8)}, {batch(1), accumulation(16)}));
  EXPECT_FALSE(keeps_recipe({risky(batch(8)), accumulation(1)}, {risky(batch(4)), accumulation(2)}));
}

TEST(Recipe, NamesAChangeInTheTrainersOwnWords) {
  Knob knob = risky(micro_batch(8));
  knob.label = "per_device_train_batch_size";
  knob.caveat = "the model has BatchNorm";
  const auto changes = result_changes({knob}, with_changes({knob}, {{"micro_batch", 4}}));
  ASSERT_EQ(changes.size(), 1U);
  EXPECT_EQ(changes[0].text(), "per_device_train_batch_size: 8 -> 4 (the model has BatchNorm)");
}

TEST(UnexplainedDeath, FarFromTheLimitChangesNoResultUntilItComesAgain) {
  for (const Diagnosis& death : {with(killed, far_from_limit), with(crash, far_from_limit), killed}) {
    SimulatedRun run{{batch(64)}};
    for (int i = 0; i < 6; ++i) EXPECT_EQ(run.fail(death, true).changes, Changes{});
    EXPECT_EQ(run.fail(death).changes, (Changes{{"batch", 32}}));
  }
}

TEST(UnexplainedDeath, DoesNotGuessWithAKnobThatHasALesserCaveat) {
  Knob uneven = batch(8);
  uneven.caveat = "the last update is weighed differently";
  SimulatedRun run{.knobs = {uneven, accumulation(1)}, .keep_recipe = true};
  EXPECT_EQ(run.fail(killed, true).changes, Changes{});
  EXPECT_EQ(run.fail(device).changes, (Changes{{"batch", 4}, {"accumulation", 2}}));
}

TEST(UnexplainedDeath, NearTheLimitIsTakenForMemoryAtOnce) {
  EXPECT_EQ(SimulatedRun{{batch(64)}}.fail(with(killed, {.used = 70, .limit = 100})).changes, (Changes{{"batch", 32}}));
}

TEST(UnexplainedDeath, BeforeTheFirstStepIsTriedAgainThenOnOneRank) {
  SimulatedRun run{{batch(8), risky(ranks(2))}};
  const Diagnosis early = with(crash, far_from_limit, Phase::startup);
  EXPECT_EQ(run.fail(early).changes, Changes{});
  EXPECT_EQ(run.fail(early).changes, (Changes{{"ranks", 1}}));
  EXPECT_EQ(run.fail(early).action, Action::give_up);
}

TEST(MemoryPolicy, TriesWhatKeepsTheRecipeFirstAndUndoesItIfThatDidNotHelp) {
  SimulatedRun run{{batch(32), workers(4)}};
  EXPECT_EQ(run.fail(host).changes, (Changes{{"workers", 2}}));
  EXPECT_EQ(run.fail(host).changes, (Changes{{"workers", 0}}));
  EXPECT_EQ(run.fail(host).changes, (Changes{{"batch", 16}, {"workers", 4}}));
}

TEST(MemoryPolicy, ShrinksTheTrainingBatchForAnEvaluationThatHasNoKnobOfItsOwn) {
  const Diagnosis in_eval = with(device, {}, Phase::eval);
  EXPECT_EQ(SimulatedRun{{batch(16)}}.fail(in_eval).changes, (Changes{{"batch", 8}}));
  EXPECT_EQ(SimulatedRun{{micro_batch(16)}}.fail(in_eval).changes, Changes{});
}

TEST(KeepRecipe, StopsRatherThanChangeResultsAndNamesWhatItForbade) {
  SimulatedRun run{.knobs = {batch(32), workers(1), risky(ranks(2))}, .keep_recipe = true};
  EXPECT_EQ(run.fail(host).changes, (Changes{{"workers", 0}}));
  const Decision last = run.fail(host);
  EXPECT_EQ(last.action, Action::give_up);
  EXPECT_THAT(last.reason, HasSubstr("--keep-recipe forbids the next remedy, batch: 32 -> 16"));
}

TEST(KeepRecipe, OverrulesAProgramsOwnPolicy) {
  const Policy own = [](const Situation&) { return Decision{.changes = {{"batch", 4}}}; };
  SimulatedRun run{.knobs = {batch(8), accumulation(1)}, .own = own, .keep_recipe = true};
  EXPECT_EQ(run.fail(device).changes, (Changes{{"batch", 4}, {"accumulation", 2}}));
}

TEST(NewError, UndoesTheRemedyBeforeItAndGoesOnToTheNext) {
  SimulatedRun run{{batch(1), accumulation(1), workers(4), risky(ranks(4))}};
  run.fail(host);
  EXPECT_EQ(run.fail(host).changes, (Changes{{"workers", 0}}));
  EXPECT_EQ(run.fail(error("persistent_workers needs workers")).changes,
            (Changes{{"accumulation", 2}, {"workers", 2}, {"ranks", 2}}));
  while (run.fail(host, run.history.size() == 3).action == Action::restart) EXPECT_GT(run["workers"], 0);
}

TEST(NewError, AfterAGuessLeadsToAPlainRestart) {
  SimulatedRun run{{batch(8), accumulation(1)}};
  run.fail(killed, true);
  const Decision undone = run.fail(error("the batch must divide by 8"));
  EXPECT_EQ(undone.action, Action::restart);
  EXPECT_EQ(undone.changes, (Changes{{"batch", 8}, {"accumulation", 1}}));
}

TEST(NewError, IsNamedWhenTheRunGivesUpForLackOfOtherRemedies) {
  SimulatedRun run{{batch(8)}};
  run.fail(device);
  EXPECT_EQ(run.fail(error("unrecognized arguments")).changes, (Changes{{"batch", 8}}));
  const Decision last = run.fail(device);
  EXPECT_EQ(last.action, Action::give_up);
  EXPECT_THAT(last.reason, HasSubstr("batch: 8 -> 4 brought an error of its own (unrecognized arguments)"));
}

TEST(NewError, IsTheProgramsOwnIfItFollowsTwoRemediesOrOneRankOrProgress) {
  SimulatedRun two{{batch(8), spans}};
  two.fail(device);
  EXPECT_EQ(two.fail(error("TypeError")).changes, (Changes{{"batch", 8}, {"spans", 200}}));
  EXPECT_EQ(two.fail(error("TypeError")).action, Action::give_up);

  SimulatedRun alone{{ranks(2)}};
  alone.fail(host);
  EXPECT_EQ(alone.fail(error("TypeError")).action, Action::give_up);

  SimulatedRun later{{batch(8)}};
  later.fail(device);
  EXPECT_EQ(later.fail(error("TypeError"), true).changes, Changes{});
}

TEST(TransientError, IsRetriedWithoutProgressAndBlamesNoRemedy) {
  Diagnosis download = error("ConnectionError");
  download.transient = true;
  SimulatedRun run{{batch(8)}};
  run.fail(device);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(run.fail(download).action, Action::restart);
  EXPECT_EQ(run["batch"], 4);
  EXPECT_EQ(run.fail(download).action, Action::give_up);
}

TEST(Advice, DoesNotAskForLessThanABatchOfOne) {
  Diagnosis failure = device;
  failure.advice = advise(failure, {});
  EXPECT_EQ(advice_for(failure, {batch(2)}), failure.advice);
  EXPECT_THAT(advice_for(failure, {batch(1)}), HasSubstr("batch is already 1"));
}

TEST(Advice, WarnsWhereASmallerBatchCanChangeResults) {
  Knob knob = risky(micro_batch(8));
  knob.caveat = "the model has BatchNorm";
  EXPECT_THAT(advice_for(device, {knob}), HasSubstr(knob.caveat));
  EXPECT_EQ(advice_for(error("KeyError"), {knob}), "");
}

}  // namespace
}  // namespace supervise::policies
