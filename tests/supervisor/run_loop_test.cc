#include <gmock/gmock.h>

#include <csignal>

#include "tests/supervisor/fake_host.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr policies::Ending sigkill{.signal = SIGKILL};
const Options two_ranks{.ranks = 2, .checkpoint_every = Steps{10}};

History history_of(const std::vector<Event>& events) {
  History history;
  for (const Event& event : events) history.apply(event);
  return history;
}

TEST(RunLoop, JournalsTheDecisionAndTheAttemptBeforeActingOnThem) {
  FakeHost host(two_ranks);
  host.begin_training();
  host.exits(1, sigkill);
  ASSERT_EQ(host.plans.size(), 2U);
  const std::size_t written = host.journal_size_at_start[1];
  EXPECT_EQ(std::get<event::Attempt>(host.journal[written - 1]).attempt, 2);
  EXPECT_EQ(std::get<event::Failure>(host.journal[written - 2]).adapted, (Adapted{{"micro_batch", 4}}));
}

TEST(RunLoop, GivesTheRealCauseAMomentWhenARankOnlyExits) {
  FakeHost host(two_ranks);
  host.exits(0, {.code = 1});
  EXPECT_TRUE(host.recorded<event::Failure>().empty());
  host.pass(1s);
  EXPECT_EQ(host.exit_code, 1);
}

TEST(RunLoop, StartsNoAttemptWhileAProcessOfTheLastOneLives) {
  FakeHost host(two_ranks);
  host.unkillable = true;
  host.exits(1, sigkill);
  EXPECT_EQ(host.plans.size(), 1U);
  EXPECT_EQ(host.exit_code, 75);
  EXPECT_THAT(host.said, HasSubstr("process 7"));
}

TEST(RunLoop, PublishesTheLastStepEvenIfNoTickSawItBeforeTheRanksExited) {
  FakeHost host(two_ranks);
  host.begin_training();
  host.from_all(from_rank::Want{5, true});
  for (const int rank : {0, 1}) host.take(rank);
  host.writer_done();
  for (const int rank : {0, 1}) {
    host.loop->on_worker_left(rank);
    host.loop->on_rank_exit(rank, {});
  }
  EXPECT_EQ(host.live.step, 1);
  host.reach(5);
  EXPECT_EQ(host.live.step, 5);
  EXPECT_EQ(host.exit_code, 0);
}

TEST(RunLoop, ADeathDuringAStopIsNoFailure) {
  FakeHost host(two_ranks);
  host.begin_training();
  host.loop->on_stop_signal(SIGINT);
  host.exits(1, sigkill);
  EXPECT_EQ(host.exit_code, 130);
  EXPECT_EQ(host.plans.size(), 1U);
  EXPECT_TRUE(host.recorded<event::Failure>().empty());
}

TEST(RunLoop, AStopBetweenAttemptsStartsNoOther) {
  FakeHost host(two_ranks);
  host.loop->on_rank_exit(1, sigkill);
  host.loop->on_stop_signal(SIGTERM);
  host.settle();
  EXPECT_EQ(host.exit_code, 75);
  EXPECT_EQ(host.plans.size(), 1U);
}

TEST(RunLoop, WaitsForTheWriterBeforeItExitsUnlessInterruptedTwice) {
  FakeHost host(two_ranks);
  host.begin_training();
  host.take_all();
  host.loop->on_stop_signal(SIGINT);
  host.exits(0, sigkill);
  host.pass(1s);
  EXPECT_EQ(host.exit_code, std::nullopt);
  host.loop->on_stop_signal(SIGINT);
  EXPECT_EQ(host.exit_code, 130);
}

TEST(RunLoop, RestoresFromMemoryAndMakesThatStepDurableToo) {
  FakeHost host({.ranks = 2, .checkpoint_every = 1h});
  host.begin_training();
  host.reach(7);
  host.from_all(from_rank::Want{7});
  host.take_all();
  EXPECT_FALSE(host.job);
  host.exits(1, sigkill);
  EXPECT_EQ(std::get<job::Commit>(host.job.value()).info.step, 7);
  EXPECT_TRUE(host.recorded<event::Failure>().back().failure.made_progress);

  host.join();
  EXPECT_EQ(host.sent<to_rank::Load>(1).back().id, (checkpoint::SnapshotId{1, 1}));
  host.from_all(from_rank::Loaded{7});
  host.writer_done();
  host.exits(1, sigkill);
  EXPECT_FALSE(host.recorded<event::Failure>().back().failure.made_progress);
}

TEST(RunLoop, AllRanksFallBackIfOneCannotLoad) {
  FakeHost host(two_ranks);
  host.join();
  host.writer_done();
  host.writer_done({.listed = {{1, 1}, {1, 2}}});
  host.from(0, from_rank::Loaded{20});
  host.from(1, from_rank::Loaded{.problem = Problem{Trouble::damaged, "bad hash"}});
  EXPECT_EQ(host.sent<to_rank::Load>(0).back().id, (checkpoint::SnapshotId{1, 1}));
  host.from_all(from_rank::Loaded{10});
  EXPECT_TRUE(host.sent<to_rank::Begin>(0).empty());
  EXPECT_EQ(std::get<job::AbandonAfter>(host.job.value()).id, (checkpoint::SnapshotId{1, 1}));
  host.writer_done();
  EXPECT_EQ(host.sent<to_rank::Begin>(0).back().step, 10);
}

TEST(RunLoop, AnIoErrorIsNeverTakenForDamageOrAbsence) {
  const Problem stale{Trouble::other, "Stale file handle"};
  for (const bool while_listing : {true, false}) {
    FakeHost host(two_ranks);
    host.join();
    host.writer_done();
    host.writer_done(while_listing ? from_writer::Done{.problem = stale}
                                   : from_writer::Done{.listed = {{1, 1}, {1, 2}}});
    if (!while_listing) host.from_all(from_rank::Loaded{.problem = stale});
    EXPECT_EQ(host.exit_code, 125);
    EXPECT_TRUE(host.sent<to_rank::Begin>(0).empty());
    EXPECT_THAT(host.said, HasSubstr(stale.text));
  }
}

TEST(RunLoop, AnOwnPolicyCanRollBackAndTheRejectedCheckpointIsNotOffered) {
  Options options = two_ranks;
  options.policy = [](const Situation&) { return Decision{.roll_back = true}; };
  FakeHost host(options);
  host.begin_training();
  for (int commit = 0; commit < 2; ++commit) {
    host.take_all();
    host.writer_done();
  }
  host.exits(1, sigkill);
  host.join();
  host.writer_done();
  host.writer_done({.listed = {{1, 1}, {1, 2}}});
  EXPECT_EQ(host.sent<to_rank::Load>(0).back().id, (checkpoint::SnapshotId{1, 1}));
}

TEST(RunLoop, ASupervisorKilledAfterAnyEventCarriesOnWithOneRemedy) {
  FakeHost first(two_ranks);
  first.begin_training();
  first.take_all();
  first.writer_done();
  first.exits(1, sigkill);
  ASSERT_TRUE(std::holds_alternative<event::Attempt>(first.journal.back()));
  for (auto end = first.journal.begin() + 1; end != first.journal.end(); ++end) {
    const History before = history_of({first.journal.begin(), end});
    FakeHost second(two_ranks, before);
    ASSERT_EQ(second.plans.size(), 1U);
    EXPECT_EQ(second.plans[0].attempt, before.attempt + 1);
    second.join();
    const bool knob_known = before.linked && !before.linked->knobs.empty();
    EXPECT_EQ(second.sent<to_rank::Welcome>(0).back().adapted, (knob_known ? Adapted{{"micro_batch", 4}} : Adapted{}));
  }
}

TEST(RunLoop, RunningAgainAfterGivingUpUndoesWhatDidNotHelp) {
  FakeHost first({.ranks = 1, .max_restarts = 1});
  for (int attempt = 0; attempt < 2; ++attempt) {
    first.begin_training();
    first.exits(0, sigkill);
  }
  EXPECT_EQ(first.exit_code, 137);
  FakeHost second(first.options, history_of(first.journal));
  second.begin_training();
  EXPECT_EQ(second.sent<to_rank::Welcome>(0).back().adapted, Adapted{});
  second.exits(0, sigkill);
  EXPECT_EQ(second.plans.size(), 2U);
}

TEST(RunLoop, KeepRecipeRefusesARunThatHasLeftItsRecipeAndChangesNothing) {
  const Knob batch{.name = "--batch", .role = Role::batch, .value = 8};
  const std::vector<Event> events{
      event::Started{.run_id = "id"}, event::Attempt{.attempt = 1},
      event::Failure{.attempt = 1, .failure = {.knobs = {batch}}, .adapted = {{"--batch", 4}}},
      event::Attempt{.attempt = 2}};
  const FakeHost host({.keep_recipe = true}, history_of(events));
  EXPECT_EQ(host.exit_code, 125);
  EXPECT_TRUE(host.plans.empty());
  EXPECT_TRUE(host.loop->history().attempt_open);
  EXPECT_EQ(host.loop->history().adapted, (Adapted{{"--batch", 4}}));
}

TEST(RunLoop, AStalledWriterIsReplacedAFewTimesAndThenTheCommitFails) {
  FakeHost host(two_ranks);
  host.begin_training();
  host.take_all();
  for (int minute = 0; minute < 30; ++minute) {
    host.pass(1min);
    host.reach(11);
  }
  EXPECT_EQ(host.writers_killed, 5);
  EXPECT_THAT(host.said, HasSubstr("step 10 was NOT SAVED"));
  EXPECT_EQ(host.plans.size(), 1U);
}

TEST(RunLoop, AWorkerThatDoesNotFitThePoolEndsTheRun) {
  for (const from_rank::Hello& hello : {from_rank::Hello{protocol_version + 1, "", 1, 2},
                                        {protocol_version, "", 1, 4},
                                        {protocol_version, "", 2, 2},
                                        {protocol_version, "", 0, 2}}) {
    FakeHost host(two_ranks);
    ToRank answer;
    const auto note = [&](const ToRank& given) { answer = given; };
    host.loop->on_hello({protocol_version, "", 0, 2}, note);
    EXPECT_TRUE(std::holds_alternative<to_rank::Welcome>(answer));
    host.loop->on_hello(hello, note);
    EXPECT_TRUE(std::holds_alternative<to_rank::Refused>(answer));
    host.settle();
    EXPECT_EQ(host.exit_code, 125);
  }
}

TEST(RunLoop, ASigkillAfterAStopSignalCostsNoRemedy) {
  FakeHost first(two_ranks);
  first.begin_training();
  first.loop->on_stop_signal(SIGTERM);
  FakeHost second(two_ranks, history_of(first.journal));
  EXPECT_EQ(second.plans.size(), 1U);
  EXPECT_TRUE(second.recorded<event::Failure>().empty());
}

TEST(RunLoop, RunningAKilledSupervisorAgainAlwaysStartsAnAttempt) {
  const FakeHost first({.max_restarts = 0});
  EXPECT_EQ(FakeHost(first.options, history_of(first.journal)).plans.size(), 1U);
}

TEST(RunLoop, OneInterruptOfTheWholeJobCountsOnce) {
  FakeHost host(two_ranks);
  host.begin_training();
  host.from_all(from_rank::Signalled{SIGINT});
  host.pass(1s);
  host.loop->on_stop_signal(SIGINT);
  host.settle();
  EXPECT_TRUE(host.pool_alive);
}

TEST(RunLoop, AWorkerThatIsGoneFailsTheAttemptEvenIfItsLauncherLivesOn) {
  FakeHost host(two_ranks);
  host.begin_training();
  host.loop->on_worker_left(1);
  host.pass(31s);
  host.pass(1s);
  EXPECT_EQ(host.recorded<event::Failure>().at(0).failure.diagnosis.rank, 1);
}

}  // namespace
}  // namespace supervise::supervisor
