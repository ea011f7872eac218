#include <gtest/gtest.h>

#include <stdexcept>

#include "policies/decision/remedies.h"
#include "tests/policies/decision/samples.h"
#include "tests/policies/decision/simulated_run.h"

namespace supervise::policies {
namespace {

TEST(MemoryPolicy, HalvesTheBatchAndKeepsTheGlobalOne) {
  SimulatedRun run{{batch(32), accumulation(1)}};
  EXPECT_EQ(run.fail(device).changes, (Changes{{"batch", 16}, {"accumulation", 2}}));
  for (int i = 0; i < 4; ++i) EXPECT_EQ(run.fail(device).action, Action::restart);
  EXPECT_EQ(run["batch"], 1);
  EXPECT_EQ(run["accumulation"], 32);
  EXPECT_EQ(run.fail(device).action, Action::give_up);
}

TEST(RepeatedFailure, IsToldByItsFieldsAndNotByOurWording) {
  const auto action_after = [](const Diagnosis& first, const Diagnosis& second) {
    SimulatedRun run{{}};
    run.fail(first, true);
    return run.fail(second, true).action;
  };
  const Diagnosis silent{.summary = "it exited with 3", .silent_exit_code = 3};
  EXPECT_EQ(action_after(silent, {.summary = "reworded", .silent_exit_code = 3}), Action::give_up);
  EXPECT_EQ(action_after(silent, {.summary = silent.summary, .silent_exit_code = 4}), Action::restart);
  EXPECT_EQ(action_after({.cause = Cause::disk_full, .summary = "full"}, {.cause = Cause::disk_full}), Action::give_up);
  EXPECT_EQ(action_after({.summary = "KeyError: 'a'"}, {.summary = "KeyError: 'b'"}), Action::restart);
  // As the journal of an earlier release has it.
  EXPECT_EQ(action_after({.summary = silent.summary}, silent), Action::give_up);
}

TEST(MemoryPolicy, PicksAnOddBatchThatDividesTheGlobalOne) {
  EXPECT_EQ((SimulatedRun{{batch(15), accumulation(1)}}.fail(device).changes),
            (Changes{{"batch", 5}, {"accumulation", 3}}));
  EXPECT_EQ((SimulatedRun{{batch(7), accumulation(4)}}.fail(device).changes),
            (Changes{{"batch", 4}, {"accumulation", 7}}));
}

TEST(MemoryPolicy, SizesTheBatchFromTheRefusedRequest) {
  SimulatedRun run{{batch(64), accumulation(1)}};
  run.fail(with(device, {.limit = 10, .requested = 35}));
  EXPECT_EQ(run["batch"], 16);
}

TEST(MemoryPolicy, SetsEveryUnsetCapOnceTheBatchIsAtItsFloor) {
  SimulatedRun run{{micro_batch(1), spans, {"pairs", Role::cap, {}, 50}, slots}};
  EXPECT_EQ(run.fail(with(host, {.used = 1000, .slots = 10}), true).changes, (Changes{{"spans", 200}, {"pairs", 50}}));
  EXPECT_EQ(run.fail(host).changes, (Changes{{"spans", 100}, {"pairs", 25}}));
}

TEST(MemoryPolicy, DropsSlotsFirstWhenTheyAreARealShare) {
  SimulatedRun run{{micro_batch(8), slots}};
  EXPECT_EQ(run.fail(with(host, {.used = 1000, .slots = 400})).changes, (Changes{{"slots", 0}}));
  EXPECT_EQ(run.fail(with(host, {.used = 1000})).changes, (Changes{{"micro_batch", 4}}));
}

TEST(MemoryPolicy, EvaluatesLocallyAfterAGatherAndShrinksTheEvalBatchOtherwise) {
  const std::vector knobs{batch(4), eval_batch, local_eval};
  EXPECT_EQ(SimulatedRun{knobs}.fail(with(device, {.in_gather = true}, Phase::eval)).changes,
            (Changes{{"local_eval", 1}}));
  EXPECT_EQ(SimulatedRun{knobs}.fail(with(device, {}, Phase::eval)).changes, (Changes{{"eval_batch", 4}}));
  EXPECT_EQ((SimulatedRun{{batch(4), local_eval}}.fail(with(host, {}, Phase::eval)).changes),
            (Changes{{"local_eval", 1}}));
}

TEST(MemoryPolicy, UndoesASmallerBatchThatDidNotHelpThenCutsWorkersAndRanks) {
  SimulatedRun run{{batch(32), accumulation(1), workers(4), ranks(8)}};
  while (run["workers"] == 4) ASSERT_EQ(run.fail(killed).action, Action::restart);
  EXPECT_EQ(run["batch"], 32);
  while (run["ranks"] == 8) ASSERT_EQ(run.fail(killed).action, Action::restart);
  EXPECT_EQ(run["workers"], 0);
  EXPECT_EQ(run["ranks"], 4);
  EXPECT_EQ(run["batch"], 32);
  EXPECT_EQ(run["accumulation"], 2);
}

TEST(MemoryPolicy, LeavesTheBatchAtOnceWhenTheRequestDidNotShrinkWithIt) {
  SimulatedRun run{{batch(32), accumulation(1), spans}};
  run.fail(with(host, {.requested = 42}));
  EXPECT_EQ(run.fail(with(host, {.requested = 42})).changes,
            (Changes{{"batch", 32}, {"accumulation", 1}, {"spans", 200}}));
}

TEST(MemoryPolicy, ComesBackToTheBatchWhenNothingElseHelped) {
  SimulatedRun run{{batch(64), accumulation(1), workers(4)}};
  while (run["batch"] > 4) ASSERT_EQ(run.fail(host).action, Action::restart);
  EXPECT_EQ(run["batch"], 4);
  EXPECT_EQ(run["workers"], 4);
}

TEST(MemoryPolicy, SpendsItsLastRestartOnEverythingAtOnce) {
  SimulatedRun run{{batch(1024), accumulation(1), spans, workers(8), ranks(8)}};
  for (int i = 0; i < 8; ++i) run.fail(host);
  EXPECT_EQ(std::tuple(run["batch"], run["spans"], run["workers"], run["ranks"]), std::tuple(1, 25, 0, 1));
}

TEST(MemoryPolicy, GoesFromThreeRanksToTwoWhenTheTrainerKeepsItsGlobalBatch) {
  EXPECT_EQ((SimulatedRun{{micro_batch(1), ranks(3)}}.fail(host).changes), (Changes{{"ranks", 2}}));
}

TEST(MemoryPolicy, RestartsALeakUnchangedWhileThatGetsSomewhere) {
  SimulatedRun run{{batch(8)}};
  for (int i = 0; i < 20; ++i) EXPECT_EQ(run.fail(with(host, {.leak = true}), true).changes, Changes{});
  EXPECT_EQ(run.fail(with(host, {.leak = true})).changes, (Changes{{"batch", 4}}));
}

TEST(KillPolicy, TakesOneStepAndNoMoreWhileThereIsProgress) {
  SimulatedRun run{{micro_batch(32), ranks(2), slots}};
  EXPECT_EQ(run.fail(killed, true).changes, (Changes{{"micro_batch", 16}}));
  for (int i = 0; i < 30; ++i) EXPECT_EQ(run.fail(i % 2 == 0 ? killed : crash, true).action, Action::restart);
  EXPECT_EQ(run["micro_batch"], 16);
  EXPECT_EQ(run.fail(killed).changes, (Changes{{"micro_batch", 8}}));
}

TEST(KillPolicy, KeepsTheRanksOfARunThatWasGettingOn) {
  SimulatedRun run{{micro_batch(1), ranks(8)}};
  EXPECT_EQ(run.fail(killed, true).changes, Changes{});
  EXPECT_EQ(run.fail(killed).changes, (Changes{{"ranks", 4}}));
}

TEST(KillPolicy, RestartsUnchangedUntilTheLimitUnderNoAdapt) {
  SimulatedRun run{.knobs = {micro_batch(32), ranks(2)}, .max_restarts = 5, .adapt = false};
  for (int i = 0; i < 5; ++i) {
    const Decision decision = run.fail(i % 2 == 0 ? crash : killed);
    EXPECT_EQ(decision.action, Action::restart);
    EXPECT_EQ(decision.changes, Changes{});
  }
  EXPECT_EQ(run.fail(killed).action, Action::give_up);
  EXPECT_EQ(run.fail(killed).action, Action::restart) << "running the command again gives a new allowance";
}

TEST(CrashPolicy, TakesOneStepThenTriesOneRankThenStops) {
  SimulatedRun run{{batch(8), accumulation(1), ranks(4)}};
  EXPECT_EQ(run.fail(crash).changes, (Changes{{"batch", 4}, {"accumulation", 2}}));
  EXPECT_EQ(run.fail(crash).changes, (Changes{{"batch", 8}, {"accumulation", 4}, {"ranks", 1}}));
  EXPECT_EQ(run.fail(crash).action, Action::give_up);
}

TEST(OtherCauses, RaisesTheFileLimitBeforeCuttingWorkers) {
  SimulatedRun run{{workers(2), {"open_files", Role::open_files, 1024, 65536}}};
  const Diagnosis files{.cause = Cause::file_limit};
  EXPECT_EQ(run.fail(files).changes, (Changes{{"open_files", 65536}}));
  EXPECT_EQ(run.fail(files).changes, (Changes{{"workers", 1}}));
  EXPECT_EQ(run.fail({.cause = Cause::shared_memory}).changes, (Changes{{"workers", 0}}));
  EXPECT_EQ(run.fail({.cause = Cause::shared_memory}).action, Action::give_up);
}

TEST(OtherCauses, GetTheirDocumentedResponses) {
  const auto twice = [](Cause cause, bool progress) {
    SimulatedRun run{{batch(8)}};
    const Decision first = run.fail({.cause = cause}, progress);
    EXPECT_EQ(first.changes, Changes{});
    return std::tuple(first.action, first.roll_back, run.fail({.cause = cause}, progress).action);
  };
  using enum Action;
  EXPECT_EQ(twice(Cause::hang, false), std::tuple(restart, false, restart));
  EXPECT_EQ(twice(Cause::bad_checkpoint, true), std::tuple(restart, true, restart));
  EXPECT_EQ(twice(Cause::bad_checkpoint, false), std::tuple(restart, true, give_up));
  EXPECT_EQ(twice(Cause::diverged, true), std::tuple(restart, true, give_up));
  EXPECT_EQ(twice(Cause::preempted, true), std::tuple(requeue, false, requeue));
  EXPECT_EQ(twice(Cause::hardware, false), std::tuple(restart, false, requeue));
  EXPECT_EQ(twice(Cause::disk_full, false), std::tuple(give_up, false, give_up));
  EXPECT_EQ(twice(Cause::program_error, true), std::tuple(restart, false, give_up));
}

TEST(OwnPolicy, DecidesUnlessItBreaksARule) {
  const auto ask = [](const Policy& own) { return SimulatedRun{.knobs = {batch(8)}, .own = own}.fail(device); };
  const auto changing = [](const Change& change) {
    return [=](const Situation&) { return Decision{.changes = {change}}; };
  };
  EXPECT_EQ(ask(changing({"batch", 3})).changes, (Changes{{"batch", 3}}));
  EXPECT_EQ(ask([](const Situation&) { return std::nullopt; }).changes, (Changes{{"batch", 4}}));
  for (const Policy& broken :
       std::vector<Policy>{changing({"batch", 0}), changing({"bacth", 2}),
                           [](const Situation&) -> Decision { throw std::runtime_error("no"); }}) {
    EXPECT_EQ(ask(broken).changes, (Changes{{"batch", 4}}));
    EXPECT_NE(ask(broken).reason.find("overruled"), std::string::npos);
  }
}

TEST(OtherNodes, KeepTheGlobalBatchOrSayThatTheyCannot) {
  EXPECT_EQ(for_other_nodes({batch(8), accumulation(3)}, 4, 2), (Knobs{batch(8), accumulation(6)}));
  EXPECT_EQ(for_other_nodes({batch(8), accumulation(3)}, 2, 4), (Knobs{batch(4), accumulation(3)}));
  EXPECT_EQ(for_other_nodes({batch(8)}, 2, 4), Knobs{batch(4)});
  EXPECT_FALSE(for_other_nodes({batch(8)}, 4, 2));
  EXPECT_FALSE(for_other_nodes({batch(8), accumulation(1)}, 2, 3));
  EXPECT_FALSE(for_other_nodes({}, 1, 2));
}

TEST(DescribeChanges, NamesThoseThatCanChangeResults) {
  const std::vector before{batch(8), spans, local_eval};
  EXPECT_EQ(describe_changes(before, with_changes(before, {{"batch", 4}, {"spans", 200}, {"local_eval", 1}})),
            (std::vector<std::string>{"batch: 8 -> 4 (can change results: no accumulation knob keeps the global batch)",
                                      "spans: none -> 200 (can change results: the cap may leave part of a sample out)",
                                      "local_eval: off -> on (can change results: each rank evaluates only its own "
                                      "share, which can change the metric)"}));
}

}  // namespace
}  // namespace supervise::policies
