// The remedies that are chosen from a failure's figures, skipped batches, and lifting remedies again.
#include <gmock/gmock.h>

#include "policies/decision/lift.h"
#include "tests/policies/decision/samples.h"
#include "tests/policies/decision/simulated_run.h"

namespace supervise::policies {
namespace {

using namespace std::chrono_literals;

Knob off(const char* name, Role role) { return {.name = name, .role = role, .value = 0, .floor = 0}; }
const Knob segments = off("segments", Role::expandable_segments);
const Knob recompute = off("recompute", Role::gradient_checkpointing);
const Knob offload = off("offload", Role::eval_offload);

TEST(Figures, FragmentedMemoryGetsExpandableSegmentsFirstAndKeepsThem) {
  SimulatedRun run{{micro_batch(8), segments}};
  EXPECT_EQ(run.fail(with(device, {.fragmented = true})).changes, (Changes{{"segments", 1}}));
  EXPECT_EQ(run.fail(device).changes, (Changes{{"micro_batch", 4}}));
  EXPECT_EQ((SimulatedRun{{micro_batch(8), segments}}.fail(device).changes), (Changes{{"micro_batch", 4}}));
}

TEST(Figures, AGpuThatOthersHoldIsWaitedForEverLongerBeforeTheBatchIsCut) {
  SimulatedRun run{{micro_batch(8)}};
  const Diagnosis crowded = with(device, {.crowded = true});
  for (const auto wait : {5s, 20s, 60s}) {
    const Decision decision = run.fail(crowded);
    EXPECT_EQ(decision.wait, wait);
    EXPECT_EQ(decision.changes, Changes{});
  }
  EXPECT_EQ(run.fail(crowded).changes, (Changes{{"micro_batch", 4}}));
}

TEST(Figures, OneSampleThatDoesNotFitGetsCheckpointingAndThenACapButNoSmallerBatch) {
  SimulatedRun run{{micro_batch(8), spans, recompute}};
  const Diagnosis alone = with(device, {.one_sample = true});
  EXPECT_EQ(run.fail(alone).changes, (Changes{{"recompute", 1}}));
  EXPECT_EQ(run.fail(alone).changes, (Changes{{"spans", 200}}));
}

TEST(Figures, CheckpointingComesBeforeABatchThatChangesResultsButIsNoGuess) {
  Knob coupled = micro_batch(8);
  coupled.changes_results = true;
  EXPECT_EQ((SimulatedRun{{coupled, recompute}}.fail(device).changes), (Changes{{"recompute", 1}}));
  EXPECT_EQ((SimulatedRun{{coupled, recompute}}.fail(killed).changes), Changes{});
}

TEST(Figures, EvaluationsOutputsLeaveTheGpuBeforeItGathersLess) {
  SimulatedRun run{{eval_batch, local_eval, offload}};
  const Diagnosis gather = with(device, {.in_gather = true}, Phase::eval);
  EXPECT_EQ(run.fail(gather).changes, (Changes{{"offload", 1}}));
  EXPECT_EQ(run.fail(gather).changes, (Changes{{"local_eval", 1}}));
}

TEST(SkipBatches, ComesAfterWhatKeepsTheRecipeAndBeforeACap) {
  const Diagnosis alone = with(device, {.one_sample = true});
  Situation situation{.diagnosis = alone, .knobs = {micro_batch(8), spans, recompute}, .skips_left = 1};
  const Decision first = decide(situation, 8);
  EXPECT_FALSE(first.skip_batch);
  situation.history.push_back({alone, false, situation.knobs, first});
  situation.knobs = with_changes(situation.knobs, first.changes);
  const Decision second = decide(situation, 8);
  EXPECT_TRUE(second.skip_batch);
  EXPECT_EQ(second.changes, (Changes{{"recompute", 0}}));
}

TEST(SkipBatches, IsNoCureForALargeBatchAndIsNeverDoneUnasked) {
  Knob coupled = micro_batch(8);
  coupled.changes_results = true;
  EXPECT_FALSE(decide({.diagnosis = device, .knobs = {coupled}, .skips_left = 1}, 8).skip_batch);
  const Policy eager = [](const Situation&) { return Decision{.skip_batch = true}; };
  EXPECT_FALSE(decide({.diagnosis = device, .knobs = {micro_batch(1)}}, 8, eager).skip_batch);
}

GoodStretch stretch_of(std::chrono::milliseconds duration) {
  return {.knobs = {micro_batch(2)}, .own_knobs = {micro_batch(8)}, .steps = 100, .duration = duration, .start_up = 3s};
}

TEST(Lift, WaitsLongerAfterEachFailureAndGivesUpAfterThree) {
  for (int failed = 0; const auto needed : {30s, 120s, 480s}) {
    GoodStretch stretch = stretch_of(needed - 1s);
    stretch.failed_lifts = failed++;
    EXPECT_EQ(default_lift(stretch), Changes{});
    stretch.duration = needed;
    EXPECT_EQ(default_lift(stretch), (Changes{{"micro_batch", 8}}));
  }
  GoodStretch stretch = stretch_of(1000h);
  stretch.failed_lifts = 3;
  EXPECT_EQ(default_lift(stretch), Changes{});
}

TEST(Lift, MakesNoRestartNearTheEndButStillLiftsInPlace) {
  GoodStretch stretch = stretch_of(1h);
  stretch.time_left = 10s;
  EXPECT_EQ(default_lift(stretch), Changes{});
  stretch.knobs[0].in_place = true;
  EXPECT_EQ(default_lift(stretch), (Changes{{"micro_batch", 8}}));
}

TEST(Lift, LeavesABatchThatTheTrainerDoesNotKeepItself) {
  const GoodStretch stretch{
      {batch(4), accumulation(2), workers(0)}, {batch(8), accumulation(1), workers(4)}, {}, 100, 1h};
  EXPECT_EQ(default_lift(stretch), (Changes{{"workers", 4}}));
}

TEST(Lift, AProgramsPolicyMayGoPartOfTheWayButNoFurtherThanTheUser) {
  const auto to = [](std::int64_t value) {
    return decide_lift(stretch_of(1s), [=](const GoodStretch&) { return Changes{{"micro_batch", value}}; });
  };
  EXPECT_EQ(to(4).changes, (Changes{{"micro_batch", 4}}));
  for (const std::int64_t value : {1, 16}) {
    EXPECT_EQ(to(value).changes, Changes{});
    EXPECT_THAT(to(value).overruled, testing::HasSubstr("micro_batch"));
  }
}

TEST(Lift, AFailureThatReturnsGetsTheOldRemedyAtOnce) {
  SimulatedRun run{{micro_batch(8)}};
  for (int i = 0; i < 2; ++i) run.fail(device);
  const Situation returned{.diagnosis = device,
                           .made_progress = true,
                           .knobs = {micro_batch(8)},
                           .history = run.history,
                           .lifted = {{"micro_batch", 2}}};
  EXPECT_EQ(decide(returned, 8).changes, (Changes{{"micro_batch", 2}}));
}

}  // namespace
}  // namespace supervise::policies
