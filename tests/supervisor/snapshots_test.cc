#include <gmock/gmock.h>

#include <csignal>

#include "tests/supervisor/fake_host.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

class SnapshotsTest : public testing::Test {
 protected:
  void begin_with_headroom(std::optional<std::int64_t> headroom) {
    host.headroom = headroom;
    host.begin_training();
  }
  [[nodiscard]] std::int64_t committing() const { return std::get<job::Commit>(host.job.value()).info.step; }

  // Each of the two ranks has a share of 1,000 bytes.
  static constexpr std::int64_t room_for_one_slot = 5000;
  FakeHost host{{.ranks = 2, .checkpoint_every = Steps{10}}};
};

TEST_F(SnapshotsTest, ARankPastTheStepCancelsItAndALaterOneIsNamed) {
  host.begin_training();
  const to_rank::Take missed = host.last_take();
  host.reach(11);
  host.take(0);
  host.take(1, Problem{Trouble::too_late});
  EXPECT_EQ(host.sent<to_rank::Cancel>(0).back().sequence, missed.info.id.sequence);
  EXPECT_EQ(host.last_take().info.step, 20);
  EXPECT_FALSE(host.job);
}

TEST_F(SnapshotsTest, ALaggingWriterSkipsSnapshotsAndKeepsItsSlot) {
  host.begin_training();
  host.take_all();
  EXPECT_EQ(committing(), 10);
  EXPECT_EQ(host.last_take().slot, 1);
  host.take_all();
  host.reach(55);
  EXPECT_EQ(host.last_take().info.step, 20);
  host.writer_done();
  EXPECT_EQ(committing(), 20);
  EXPECT_EQ(host.last_take().info.step, 60);
  EXPECT_EQ(host.last_take().slot, 0);
}

TEST_F(SnapshotsTest, TheOnlyCompleteSnapshotIsNeverOverwritten) {
  host.begin_training();
  host.take_all();
  host.writer_done();
  for (int miss = 0; miss < 3; ++miss) {
    EXPECT_EQ(host.last_take().slot, 1);
    host.take(0);
    host.take(1, Problem{Trouble::too_late});
  }
}

TEST_F(SnapshotsTest, ATornSingleSlotFallsBackToDisk) {
  begin_with_headroom(room_for_one_slot);
  host.take_all();
  host.writer_done();
  EXPECT_EQ(host.last_take().slot, 0);
  host.from(0, from_rank::Copying{0});
  host.exits(0, {.signal = SIGKILL});
  host.join();
  EXPECT_TRUE(host.sent<to_rank::Load>(0).empty());
  host.writer_done();
  EXPECT_TRUE(std::holds_alternative<job::List>(host.job.value()));
}

TEST_F(SnapshotsTest, WithNoRoomRanksWriteTheirOwnShares) {
  begin_with_headroom(3000);
  EXPECT_EQ(host.last_take().slot, std::nullopt);
  EXPECT_TRUE(host.sent<to_rank::Prepare>(0).empty());
  host.take_all();
  EXPECT_EQ(committing(), 10);
}

TEST_F(SnapshotsTest, SlotsAreGivenUpWhenMemoryRunsShort) {
  host.begin_training();
  host.take_all();
  host.loop->on_sample({.headroom = -1});
  EXPECT_EQ(host.sent<to_rank::Release>(1).size(), 1U);
  EXPECT_GT(host.loop->slot_usage().total, 0U);
  host.writer_done();
  EXPECT_EQ(host.loop->slot_usage().total, 0U);
  EXPECT_EQ(host.last_take().slot, std::nullopt);
}

TEST_F(SnapshotsTest, SurvivorsMayFinishASnapshotThatTheDeadRankHasDelivered) {
  host.begin_training();
  host.reach(10);
  host.take(0);
  host.exits(0, {.signal = SIGSEGV});
  EXPECT_EQ(host.plans.size(), 1U);
  host.take(1);
  EXPECT_EQ(host.plans.size(), 2U);
  EXPECT_THAT(host.said, testing::HasSubstr("restarting from step 10"));
}

TEST_F(SnapshotsTest, AnEvaluationsSnapshotSurvivesAnswersThatArriveLate) {
  host.begin_training();
  host.reach(5);
  host.from_all(from_rank::Want{5});
  host.reach(6);
  host.take(0);
  host.take(1);
  EXPECT_EQ(host.loop->slot_usage().total, 4000U);
  host.exits(0, {.signal = SIGKILL});
  EXPECT_EQ(committing(), 5);
}

TEST_F(SnapshotsTest, APeriodicSnapshotServesAnEvaluationThoughOneRankMissedIt) {
  host.begin_training();
  host.reach(10);
  host.take(0);
  host.from(0, from_rank::Want{10});
  EXPECT_EQ(host.sent<to_rank::Skip>(0).size(), 1U);
  host.take(1, Problem{Trouble::too_late});
  host.from(1, from_rank::Want{10});
  EXPECT_TRUE(host.last_take(1).wanted);
  host.take(1);
  EXPECT_EQ(committing(), 10);
}

TEST_F(SnapshotsTest, ARankThatMissedItAndDoesNotEvaluateCancelsItByTrainingOn) {
  host.begin_training();
  host.reach(10);
  host.take(0);
  host.from(0, from_rank::Want{10});
  host.take(1, Problem{Trouble::too_late});
  host.reach(11);
  EXPECT_EQ(host.last_take().info.step, 20);
  EXPECT_FALSE(host.job);
}

TEST_F(SnapshotsTest, RanksStopOnlyWhenAllHaveSaved) {
  host.begin_training();
  host.reach(3);
  host.loop->on_stop_signal(SIGTERM);
  EXPECT_EQ(host.last_take().info.step, 4);
  host.take(0);
  host.reach(5);
  host.take(1, Problem{Trouble::too_late});
  EXPECT_TRUE(host.sent<to_rank::Stop>(0).empty());
  EXPECT_TRUE(host.last_take().then_stop);
  host.take_all();
  EXPECT_EQ(host.sent<to_rank::Stop>(0).size(), 1U);
  EXPECT_TRUE(host.sent<to_rank::Saved>(0).empty());
  host.writer_done();
  EXPECT_EQ(host.sent<to_rank::Saved>(0).size(), 1U);
  host.exits(0, {.code = 75});
  host.exits(1, {.code = 75});
  EXPECT_EQ(host.exit_code, 75);
}

TEST_F(SnapshotsTest, FinishWaitsForTheOnlySlotAndThenForTheDisk) {
  begin_with_headroom(room_for_one_slot);
  host.take_all();
  host.reach(12);
  host.from_all(from_rank::Want{12, true});
  EXPECT_EQ(host.last_take().info.step, 10);
  host.writer_done();
  host.take_all();
  EXPECT_EQ(committing(), 12);
  EXPECT_TRUE(host.sent<to_rank::Saved>(0).empty());
  host.writer_done();
  host.exits(0, {});
  host.exits(1, {});
  EXPECT_EQ(host.exit_code, 0);
}

TEST_F(SnapshotsTest, RanksThatFinishAtDifferentStepsAreAnError) {
  host.begin_training();
  host.from(0, from_rank::Want{5, true});
  host.from(1, from_rank::Want{6, true});
  EXPECT_EQ(host.exit_code, 125);
}

TEST_F(SnapshotsTest, OnlyPeriodicSnapshotsWithASlotToFallBackOnMayOverlap) {
  host.begin_training();
  EXPECT_TRUE(host.last_take().may_overlap);
  host.from_all(from_rank::Want{1});
  EXPECT_FALSE(host.last_take().may_overlap);
  host.take_all();
  host.loop->on_stop_signal(SIGTERM);
  EXPECT_TRUE(host.last_take().then_stop);
  EXPECT_FALSE(host.last_take().may_overlap);

  FakeHost poor({.ranks = 2, .checkpoint_every = Steps{10}});
  poor.headroom = room_for_one_slot;
  poor.begin_training();
  EXPECT_FALSE(poor.last_take().may_overlap);
}

TEST_F(SnapshotsTest, ASpoiledSnapshotIsMadeUpForAtOnceAndOverlappingPausesEverLonger) {
  host.begin_training();
  for (const int pause : {1, 4, 16}) {
    const to_rank::Take spoiled = host.last_take();
    EXPECT_TRUE(spoiled.may_overlap);
    host.reach(spoiled.info.step);
    host.take(0);
    host.take(1, Problem{Trouble::changed, "'w' changed"});
    EXPECT_FALSE(host.job);
    EXPECT_EQ(host.last_take().info.step, spoiled.info.step + 1);
    for (int taken = 0; taken < pause; ++taken) {
      EXPECT_FALSE(host.last_take().may_overlap);
      host.take_all();
      host.writer_done();
    }
  }
  EXPECT_THAT(host.said, testing::HasSubstr("on rank 1, 'w' changed"));
}

TEST_F(SnapshotsTest, ADeathInMidCopyRestoresTheSnapshotBefore) {
  host.begin_training();
  host.take_all();
  host.writer_done();
  host.reach(20);
  host.take(0);
  host.from(1, from_rank::Copying{*host.last_take().slot});
  host.exits(1, {.signal = SIGKILL});
  host.pass(5s);
  EXPECT_THAT(host.said, testing::HasSubstr("restarting from step 10 (from memory"));
}

TEST(AutomaticSnapshots, AreStagedOftenAndTheNewestIsMadeDurableByADeath) {
  FakeHost host({.ranks = 2});
  host.begin_training();
  host.pass(1s);
  host.take_all();
  host.writer_done();
  for (int more = 0; more < 5; ++more) {
    host.pass(300ms);
    host.take_all();
    EXPECT_FALSE(host.job);
  }
  EXPECT_EQ(host.last_take().info.step, 7);
  host.exits(0, {.signal = SIGKILL});
  EXPECT_EQ(std::get<job::Commit>(host.job.value()).info.step, 7);
}

TEST(Schedule, SnapshotsTakeAHundredthOfTheTimeDespiteOneStall) {
  const Time start{};
  Schedule schedule(Automatic{}, start);
  const auto expect_interval = [&](Schedule::Cost cost, Duration interval) {
    schedule.on_snapshot(start, cost);
    EXPECT_EQ(schedule.next(7, start + interval - 1ms, true), std::nullopt);
    EXPECT_EQ(schedule.next(7, start + interval, true), 8);
  };
  expect_interval({200ms}, 20s);
  expect_interval({5s}, 20s);
  expect_interval({300ms}, 30s);
  expect_interval({1us}, 30s);
  expect_interval({1us}, 250ms);
  expect_interval({.blocked = 1us, .ranks = 64}, 1s);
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
  expect_interval(5s, 0.05, 100s);
  expect_interval(5s, 1, 1000s);
  expect_interval(1min, 1, 30min);
}

}  // namespace
}  // namespace supervise::supervisor
