#include <gmock/gmock.h>

#include <csignal>

#include "tests/coordinator/scripted_cluster.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

class SnapshotsTest : public testing::Test {
 protected:
  void begin_with_headroom(std::int64_t headroom) {
    cluster.headroom[0] = headroom;
    cluster.begin_training();
  }
  [[nodiscard]] std::int64_t committing() const { return std::get<job::Commit>(cluster.job.value()).snapshot.step; }

  // Each of the two ranks has a share of 1,000 bytes.
  static constexpr std::int64_t room_for_one_slot = 5000;
  ScriptedCluster cluster{{.ranks = 2, .checkpoint_every = Steps{10}}};
};

TEST_F(SnapshotsTest, ARankPastTheStepCancelsItAndALaterOneIsNamed) {
  cluster.begin_training();
  const to_rank::Take missed = cluster.last_take();
  cluster.reach(11);
  cluster.take(0);
  cluster.take(1, Problem{Trouble::too_late});
  EXPECT_EQ(cluster.sent<to_rank::Cancel>(0).back().sequence, missed.snapshot.id.sequence);
  EXPECT_EQ(cluster.last_take().snapshot.step, 20);
  EXPECT_FALSE(cluster.job);
}

TEST_F(SnapshotsTest, ALaggingWriterSkipsSnapshotsAndKeepsItsSlot) {
  cluster.begin_training();
  cluster.take_all();
  EXPECT_EQ(committing(), 10);
  EXPECT_EQ(cluster.last_take().slot, 1);
  cluster.take_all();
  cluster.reach(55);
  EXPECT_EQ(cluster.last_take().snapshot.step, 20);
  cluster.writer_done();
  EXPECT_EQ(committing(), 20);
  EXPECT_EQ(cluster.last_take().snapshot.step, 60);
  EXPECT_EQ(cluster.last_take().slot, 0);
}

TEST_F(SnapshotsTest, TheOnlyCompleteSnapshotIsNeverOverwritten) {
  cluster.begin_training();
  cluster.take_all();
  cluster.writer_done();
  for (int miss = 0; miss < 3; ++miss) {
    EXPECT_EQ(cluster.last_take().slot, 1);
    cluster.take(0);
    cluster.take(1, Problem{Trouble::too_late});
  }
}

TEST_F(SnapshotsTest, ATornSingleSlotFallsBackToDisk) {
  begin_with_headroom(room_for_one_slot);
  cluster.take_all();
  cluster.writer_done();
  EXPECT_EQ(cluster.last_take().slot, 0);
  cluster.from(0, from_rank::Copying{0});
  cluster.exits(0, {.signal = SIGKILL});
  cluster.join();
  EXPECT_TRUE(cluster.sent<to_rank::Load>(0).empty());
  cluster.writer_done();
  EXPECT_TRUE(std::holds_alternative<job::List>(cluster.job.value()));
}

TEST_F(SnapshotsTest, WithNoRoomRanksWriteTheirOwnShares) {
  begin_with_headroom(3000);
  EXPECT_EQ(cluster.last_take().slot, std::nullopt);
  EXPECT_TRUE(cluster.sent<to_rank::MapSlot>(0).empty());
  cluster.take_all();
  EXPECT_EQ(committing(), 10);
}

TEST_F(SnapshotsTest, WhatRanksWroteForACancelledSnapshotStaysUntilNoneIsWriting) {
  begin_with_headroom(3000);
  const checkpoint::SnapshotId cancelled = cluster.last_take().snapshot.id;
  cluster.reach(10);
  cluster.take(0, Problem{Trouble::disk_full, "no space"});
  EXPECT_FALSE(cluster.job);
  cluster.from(1, from_rank::Taken{.sequence = cancelled.sequence});
  EXPECT_EQ(std::get<job::Discard>(cluster.job.value()).snapshot, cancelled);
}

TEST_F(SnapshotsTest, AWorkerThatDoesNotListOverlapIsNotAskedForIt) {
  cluster.capabilities = {"something-new"};
  cluster.begin_training();
  EXPECT_FALSE(cluster.last_take().may_overlap);
}

TEST_F(SnapshotsTest, SlotsAreGivenUpWhenMemoryRunsShort) {
  cluster.begin_training();
  cluster.take_all();
  cluster.report(report::MemoryShort{Relief::release_slots});
  EXPECT_EQ(cluster.sent<to_rank::Release>(1).size(), 1U);
  EXPECT_GT(cluster.slot_bytes(), 0U);
  cluster.writer_done();
  EXPECT_EQ(cluster.slot_bytes(), 0U);
  EXPECT_EQ(cluster.last_take().slot, std::nullopt);
}

TEST_F(SnapshotsTest, SurvivorsMayFinishASnapshotThatTheDeadRankHasDelivered) {
  cluster.begin_training();
  cluster.reach(10);
  cluster.take(0);
  cluster.exits(0, {.signal = SIGSEGV});
  EXPECT_EQ(cluster.starts(), 1U);
  cluster.take(1);
  EXPECT_EQ(cluster.starts(), 2U);
  EXPECT_THAT(cluster.said, testing::HasSubstr("restarting from step 10"));
}

TEST_F(SnapshotsTest, AnEvaluationsSnapshotSurvivesAnswersThatArriveLate) {
  cluster.begin_training();
  cluster.reach(5);
  cluster.from_all(from_rank::Want{5});
  cluster.reach(6);
  cluster.take(0);
  cluster.take(1);
  EXPECT_EQ(cluster.slot_bytes(), 4000U);
  cluster.exits(0, {.signal = SIGKILL});
  EXPECT_EQ(committing(), 5);
}

TEST_F(SnapshotsTest, APeriodicSnapshotServesAnEvaluationThoughOneRankMissedIt) {
  cluster.begin_training();
  cluster.reach(10);
  cluster.take(0);
  cluster.from(0, from_rank::Want{10});
  EXPECT_EQ(cluster.sent<to_rank::Skip>(0).size(), 1U);
  cluster.take(1, Problem{Trouble::too_late});
  cluster.from(1, from_rank::Want{10});
  EXPECT_TRUE(cluster.last_take(1).wanted);
  cluster.take(1);
  EXPECT_EQ(committing(), 10);
}

TEST_F(SnapshotsTest, ARankThatMissedItAndDoesNotEvaluateCancelsItByTrainingOn) {
  cluster.begin_training();
  cluster.reach(10);
  cluster.take(0);
  cluster.from(0, from_rank::Want{10});
  cluster.take(1, Problem{Trouble::too_late});
  cluster.reach(11);
  EXPECT_EQ(cluster.last_take().snapshot.step, 20);
  EXPECT_FALSE(cluster.job);
}

TEST_F(SnapshotsTest, RanksStopOnlyWhenAllHaveSaved) {
  cluster.begin_training();
  cluster.reach(3);
  cluster.report(report::Signalled{SIGTERM});
  EXPECT_EQ(cluster.last_take().snapshot.step, 4);
  cluster.take(0);
  cluster.reach(5);
  cluster.take(1, Problem{Trouble::too_late});
  EXPECT_TRUE(cluster.sent<to_rank::Stop>(0).empty());
  EXPECT_TRUE(cluster.last_take().then_stop);
  cluster.take_all();
  EXPECT_EQ(cluster.sent<to_rank::Stop>(0).size(), 1U);
  EXPECT_TRUE(cluster.sent<to_rank::Saved>(0).empty());
  cluster.writer_done();
  EXPECT_EQ(cluster.sent<to_rank::Saved>(0).size(), 1U);
  cluster.exits(0, {.code = 75});
  cluster.exits(1, {.code = 75});
  EXPECT_EQ(cluster.exit_code, 75);
}

TEST_F(SnapshotsTest, FinishWaitsForTheOnlySlotAndThenForTheDisk) {
  begin_with_headroom(room_for_one_slot);
  cluster.take_all();
  cluster.reach(12);
  cluster.from_all(from_rank::Want{12, true});
  EXPECT_EQ(cluster.last_take().snapshot.step, 10);
  cluster.writer_done();
  cluster.take_all();
  EXPECT_EQ(committing(), 12);
  EXPECT_TRUE(cluster.sent<to_rank::Saved>(0).empty());
  cluster.writer_done();
  cluster.exits(0, {});
  cluster.exits(1, {});
  EXPECT_EQ(cluster.exit_code, 0);
}

TEST_F(SnapshotsTest, RanksThatFinishAtDifferentStepsAreAnError) {
  cluster.begin_training();
  cluster.from(0, from_rank::Want{5, true});
  cluster.from(1, from_rank::Want{6, true});
  EXPECT_EQ(cluster.exit_code, 125);
}

TEST_F(SnapshotsTest, OnlyPeriodicSnapshotsWithASlotToFallBackOnMayOverlap) {
  cluster.begin_training();
  EXPECT_TRUE(cluster.last_take().may_overlap);
  cluster.from_all(from_rank::Want{1});
  EXPECT_FALSE(cluster.last_take().may_overlap);
  cluster.take_all();
  cluster.report(report::Signalled{SIGTERM});
  EXPECT_TRUE(cluster.last_take().then_stop);
  EXPECT_FALSE(cluster.last_take().may_overlap);

  ScriptedCluster poor({.ranks = 2, .checkpoint_every = Steps{10}});
  poor.headroom[0] = room_for_one_slot;
  poor.begin_training();
  EXPECT_FALSE(poor.last_take().may_overlap);
}

TEST_F(SnapshotsTest, AnInvalidatedSnapshotIsMadeUpForAtOnceAndOverlappingPausesEverLonger) {
  cluster.begin_training();
  for (const int pause : {1, 4, 16}) {
    const to_rank::Take invalid = cluster.last_take();
    EXPECT_TRUE(invalid.may_overlap);
    cluster.reach(invalid.snapshot.step);
    cluster.take(0);
    cluster.take(1, Problem{Trouble::changed, "'w' changed"});
    EXPECT_FALSE(cluster.job);
    EXPECT_EQ(cluster.last_take().snapshot.step, invalid.snapshot.step + 1);
    for (int taken = 0; taken < pause; ++taken) {
      EXPECT_FALSE(cluster.last_take().may_overlap);
      cluster.take_all();
      cluster.writer_done();
    }
  }
  EXPECT_THAT(cluster.said, testing::HasSubstr("on rank 1, 'w' changed"));
}

TEST_F(SnapshotsTest, ADeathInMidCopyRestoresTheSnapshotBefore) {
  cluster.begin_training();
  cluster.take_all();
  cluster.writer_done();
  cluster.reach(20);
  cluster.take(0);
  cluster.from(1, from_rank::Copying{*cluster.last_take().slot});
  cluster.exits(1, {.signal = SIGKILL});
  cluster.pass(5s);
  EXPECT_THAT(cluster.said, testing::HasSubstr("restarting from step 10 (from memory"));
}

TEST(AutomaticSnapshots, AreStagedOftenAndTheNewestIsMadeDurableByADeath) {
  ScriptedCluster cluster({.ranks = 2});
  cluster.begin_training();
  cluster.pass(1s);
  cluster.take_all();
  cluster.writer_done();
  for (int more = 0; more < 5; ++more) {
    cluster.pass(300ms);
    cluster.take_all();
    EXPECT_FALSE(cluster.job);
  }
  EXPECT_EQ(cluster.last_take().snapshot.step, 7);
  cluster.exits(0, {.signal = SIGKILL});
  EXPECT_EQ(std::get<job::Commit>(cluster.job.value()).snapshot.step, 7);
}

TEST(Schedule, SnapshotsTakeAQuarterOfAPercentOfTheTimeDespiteOneStall) {
  const Time start{};
  Schedule schedule(Automatic{}, start);
  const auto expect_interval = [&](Schedule::Cost cost, Duration interval) {
    schedule.on_snapshot(start, cost);
    EXPECT_EQ(schedule.next(7, start + interval - 1ms, true), std::nullopt);
    EXPECT_EQ(schedule.next(7, start + interval, true), 8);
  };
  expect_interval({200ms}, 80s);
  expect_interval({5s}, 80s);
  expect_interval({300ms}, 120s);
  expect_interval({1us}, 120s);
  expect_interval({1us}, 250ms);
  expect_interval({.blocked = 1us, .ranks = 64}, 1s);
}

TEST(Schedule, SnapshotsComeMoreOftenOnceFailuresHaveCostSteps) {
  const Time last = Time{} + 400s;
  Schedule schedule(Automatic{}, Time{});
  schedule.on_snapshot(last, {500ms});
  const auto expect_interval = [&](Duration interval) {
    EXPECT_EQ(schedule.next(7, last + interval - 1ms, true), std::nullopt);
    EXPECT_EQ(schedule.next(7, last + interval, true), 8);
  };
  expect_interval(200s);
  schedule.on_steps_lost();
  expect_interval(20s);
  for (int more = 0; more < 3; ++more) schedule.on_steps_lost();
  expect_interval(10s);
}

TEST(Schedule, CommitsAreRarerWhereTheWriterCompetesForTheCores) {
  const Time start{};
  Schedule schedule(Automatic{}, start);
  schedule.on_commit_begun(start);
  const auto expect_interval = [&](Duration took, double busy, Duration interval) {
    schedule.on_snapshot(start, {.busy = busy});
    schedule.on_committed(took);
    EXPECT_FALSE(schedule.wants_durable(true, start + interval - 1s));
    EXPECT_TRUE(schedule.wants_durable(true, start + interval));
  };
  expect_interval(10ms, 1, 10s);
  expect_interval(5s, 0.01, 100s);
  expect_interval(1s, 1, 1000s);
  expect_interval(1min, 1, 30min);
}

}  // namespace
}  // namespace supervise::supervisor
