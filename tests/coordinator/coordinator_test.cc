#include <gmock/gmock.h>

#include <csignal>

#include "tests/coordinator/scripted_cluster.h"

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

TEST(Coordinator, JournalsTheDecisionAndTheAttemptBeforeActingOnThem) {
  ScriptedCluster cluster(two_ranks);
  cluster.begin_training();
  cluster.journal_stalled = true;
  cluster.exits(1, sigkill);
  EXPECT_EQ(std::get<event::Failure>(cluster.journal.back()).adapted, (Adapted{{"micro_batch", 4}}));
  EXPECT_EQ(cluster.ordered<order::Prepare>().size(), 1U);

  cluster.report(report::Journalled{});
  EXPECT_EQ(std::get<event::Attempt>(cluster.journal.back()).attempt, 2);
  EXPECT_EQ(cluster.starts(), 1U);
  cluster.report(report::Journalled{});
  EXPECT_EQ(cluster.starts(), 2U);
}

TEST(Coordinator, StartsNothingOnceTheJournalHasRefusedTheAttempt) {
  ScriptedCluster cluster(two_ranks);
  cluster.journal_stalled = true;
  cluster.exits(1, sigkill);
  cluster.report(report::Journalled{});
  cluster.journal_stalled = false;
  cluster.report(report::Failed{"another supervisor has taken over", "", 75});
  cluster.report(report::Journalled{});
  EXPECT_EQ(cluster.starts(), 1U);
  EXPECT_EQ(cluster.exit_code, 75);
}

TEST(Coordinator, PreparesNothingOnceTheJournalHasRefusedTheDecision) {
  ScriptedCluster cluster(two_ranks);
  cluster.journal_stalled = true;
  cluster.exits(1, sigkill);
  cluster.journal_stalled = false;
  cluster.report(report::Failed{"another supervisor has taken over", "", 75});
  cluster.report(report::Journalled{});
  EXPECT_EQ(cluster.ordered<order::Prepare>().size(), 1U);
  EXPECT_EQ(cluster.exit_code, 75);
}

TEST(Coordinator, AKnobWithAnUnknownRoleIsRefused) {
  ScriptedCluster cluster(two_ranks);
  cluster.join();
  cluster.from(1, decode<FromRank>(R"({"message": "declare", "knob": {"name": "z", "role": "zoom"}})").value());
  while (cluster.job) cluster.writer_done();
  EXPECT_EQ(cluster.sent<to_rank::Refused>(1).size(), 1U);
  EXPECT_EQ(cluster.coordinator->history().linked->knobs.size(), 1U);
  EXPECT_EQ(cluster.exit_code, 125);
}

TEST(Coordinator, MemoryThatClimbsEndsTheAttemptOnTheLastSnapshotThatFits) {
  ScriptedCluster cluster({.ranks = 2, .checkpoint_every = Steps{1000}});
  cluster.begin_training();
  cluster.reach(7);
  cluster.report(report::MemoryShort{Relief::snapshot_soon, 7});
  cluster.take_all();
  EXPECT_TRUE(cluster.recorded<event::Failure>().empty());
  cluster.report(report::MemoryShort{Relief::save_and_end, 8});
  cluster.take_all();
  const Diagnosis diagnosis = cluster.recorded<event::Failure>().at(0).failure.diagnosis;
  EXPECT_EQ(diagnosis.cause, Cause::host_memory);
  while (cluster.job) cluster.writer_done();
  EXPECT_EQ(cluster.coordinator->history().durable_step(), 9);
}

TEST(Coordinator, RanksThatAreStoppingAreNotKilledForMemoryThatClimbs) {
  ScriptedCluster cluster({.ranks = 2, .checkpoint_every = Steps{1000}});
  cluster.begin_training();
  cluster.reach(7);
  cluster.report(report::MemoryShort{Relief::save_and_end, 7});
  cluster.report(report::Signalled{SIGTERM});
  cluster.take_all();
  cluster.writer_done();
  EXPECT_TRUE(cluster.pool_alive);
  EXPECT_EQ(cluster.sent<to_rank::Saved>(0).size(), 1U);
}

TEST(Coordinator, GivesTheRealCauseAMomentWhenARankOnlyExits) {
  ScriptedCluster cluster(two_ranks);
  cluster.exits(0, {.code = 1});
  EXPECT_TRUE(cluster.recorded<event::Failure>().empty());
  cluster.pass(1s);
  EXPECT_EQ(cluster.exit_code, 1);
}

TEST(Coordinator, StartsNoAttemptWhileAProcessOfTheLastOneLives) {
  ScriptedCluster cluster(two_ranks);
  cluster.unkillable = true;
  cluster.exits(1, sigkill);
  EXPECT_EQ(cluster.starts(), 1U);
  EXPECT_EQ(cluster.exit_code, 75);
  EXPECT_THAT(cluster.said, HasSubstr("process 7"));
}

TEST(Coordinator, PublishesTheLastStepEvenIfNoTickSawItBeforeTheRanksExited) {
  ScriptedCluster cluster(two_ranks);
  cluster.begin_training();
  cluster.from_all(from_rank::Want{5, true});
  for (const int rank : {0, 1}) cluster.take(rank);
  cluster.writer_done();
  for (const int rank : {0, 1}) {
    cluster.deliver(report::Left{rank});
    cluster.deliver(report::Exited{rank, {}});
  }
  EXPECT_EQ(cluster.live.step, 1);
  cluster.reach(5);
  EXPECT_EQ(cluster.live.step, 5);
  EXPECT_EQ(cluster.exit_code, 0);
}

TEST(Coordinator, ADeathDuringAStopIsNoFailure) {
  ScriptedCluster cluster(two_ranks);
  cluster.begin_training();
  cluster.report(report::Signalled{SIGINT});
  cluster.exits(1, sigkill);
  EXPECT_EQ(cluster.exit_code, 130);
  EXPECT_EQ(cluster.starts(), 1U);
  EXPECT_TRUE(cluster.recorded<event::Failure>().empty());
}

TEST(Coordinator, AStopBetweenAttemptsStartsNoOther) {
  ScriptedCluster cluster(two_ranks);
  cluster.deliver(report::Exited{1, sigkill});
  cluster.report(report::Signalled{SIGTERM});
  cluster.settle();
  EXPECT_EQ(cluster.exit_code, 75);
  EXPECT_EQ(cluster.starts(), 1U);
}

TEST(Coordinator, WaitsForTheWriterBeforeItExitsUnlessInterruptedTwice) {
  ScriptedCluster cluster(two_ranks);
  cluster.begin_training();
  cluster.take_all();
  cluster.report(report::Signalled{SIGINT});
  cluster.exits(0, sigkill);
  cluster.pass(1s);
  EXPECT_EQ(cluster.exit_code, std::nullopt);
  cluster.report(report::Signalled{SIGINT});
  EXPECT_EQ(cluster.exit_code, 130);
}

TEST(Coordinator, RestoresFromMemoryAndMakesThatStepDurableToo) {
  ScriptedCluster cluster({.ranks = 2, .checkpoint_every = 1h});
  cluster.begin_training();
  cluster.reach(7);
  cluster.from_all(from_rank::Want{7});
  cluster.take_all();
  EXPECT_FALSE(cluster.job);
  cluster.exits(1, sigkill);
  EXPECT_EQ(std::get<job::Commit>(cluster.job.value()).snapshot.step, 7);
  EXPECT_TRUE(cluster.recorded<event::Failure>().back().failure.made_progress);

  cluster.join();
  EXPECT_EQ(cluster.sent<to_rank::Load>(1).back().snapshot, (checkpoint::SnapshotId{1, 1}));
  cluster.from_all(from_rank::Loaded{7});
  cluster.writer_done();
  cluster.exits(1, sigkill);
  EXPECT_FALSE(cluster.recorded<event::Failure>().back().failure.made_progress);
}

TEST(Coordinator, AllRanksFallBackIfOneCannotLoad) {
  ScriptedCluster cluster(two_ranks);
  cluster.join();
  cluster.writer_done();
  cluster.writer_done({.listed = {{1, 1}, {1, 2}}});
  cluster.from(0, from_rank::Loaded{20});
  cluster.from(1, from_rank::Loaded{.problem = Problem{Trouble::damaged, "bad hash"}});
  EXPECT_EQ(cluster.sent<to_rank::Load>(0).back().snapshot, (checkpoint::SnapshotId{1, 1}));
  cluster.from_all(from_rank::Loaded{10});
  EXPECT_TRUE(cluster.sent<to_rank::Begin>(0).empty());
  EXPECT_EQ(std::get<job::AbandonAfter>(cluster.job.value()).snapshot, (checkpoint::SnapshotId{1, 1}));
  cluster.writer_done();
  EXPECT_EQ(cluster.sent<to_rank::Begin>(0).back().step, 10);
}

TEST(Coordinator, AnIoErrorIsNeverTakenForDamageOrAbsence) {
  const Problem stale{Trouble::other, "Stale file handle"};
  for (const bool while_listing : {true, false}) {
    ScriptedCluster cluster(two_ranks);
    cluster.join();
    cluster.writer_done();
    cluster.writer_done(while_listing ? from_writer::Done{.problem = stale}
                                      : from_writer::Done{.listed = {{1, 1}, {1, 2}}});
    if (!while_listing) cluster.from_all(from_rank::Loaded{.problem = stale});
    EXPECT_EQ(cluster.exit_code, 125);
    EXPECT_TRUE(cluster.sent<to_rank::Begin>(0).empty());
    EXPECT_THAT(cluster.said, HasSubstr(stale.text));
  }
}

TEST(Coordinator, AnOwnPolicyCanRollBackAndTheRejectedCheckpointIsNotOffered) {
  Options options = two_ranks;
  options.policy = [](const Situation&) { return Decision{.roll_back = true}; };
  ScriptedCluster cluster(options);
  cluster.begin_training();
  for (int commit = 0; commit < 2; ++commit) {
    cluster.take_all();
    cluster.writer_done();
  }
  cluster.exits(1, sigkill);
  cluster.join();
  cluster.writer_done();
  cluster.writer_done({.listed = {{1, 1}, {1, 2}}});
  EXPECT_EQ(cluster.sent<to_rank::Load>(0).back().snapshot, (checkpoint::SnapshotId{1, 1}));
}

TEST(Coordinator, ASupervisorKilledAfterAnyEventCarriesOnWithOneRemedy) {
  ScriptedCluster first(two_ranks);
  first.begin_training();
  first.take_all();
  first.writer_done();
  first.exits(1, sigkill);
  ASSERT_TRUE(std::holds_alternative<event::Attempt>(first.journal.back()));
  for (auto end = first.journal.begin() + 1; end != first.journal.end(); ++end) {
    const History before = history_of({first.journal.begin(), end});
    ScriptedCluster second(two_ranks, before);
    ASSERT_EQ(second.starts(), 1U);
    EXPECT_EQ(second.ordered<order::Start>()[0].attempt, before.attempt + 1);
    second.join();
    const bool knob_known = before.linked && !before.linked->knobs.empty();
    EXPECT_EQ(second.sent<to_rank::Welcome>(0).back().adapted, (knob_known ? Adapted{{"micro_batch", 4}} : Adapted{}));
  }
}

TEST(Coordinator, RunningAgainAfterGivingUpUndoesWhatDidNotHelp) {
  ScriptedCluster first({.ranks = 1, .max_restarts = 1});
  for (int attempt = 0; attempt < 2; ++attempt) {
    first.begin_training();
    first.exits(0, sigkill);
  }
  EXPECT_EQ(first.exit_code, 137);
  ScriptedCluster second(first.options, history_of(first.journal));
  second.begin_training();
  EXPECT_EQ(second.sent<to_rank::Welcome>(0).back().adapted, Adapted{});
  second.exits(0, sigkill);
  EXPECT_EQ(second.starts(), 2U);
}

TEST(Coordinator, KeepRecipeRefusesARunThatHasLeftItsRecipeAndChangesNothing) {
  const Knob batch{.name = "--batch", .role = Role::batch, .value = 8};
  const std::vector<Event> events{
      event::Started{.run_id = "id"}, event::Attempt{.attempt = 1},
      event::Failure{.attempt = 1, .failure = {.knobs = {batch}}, .adapted = {{"--batch", 4}}},
      event::Attempt{.attempt = 2}};
  const ScriptedCluster cluster({.keep_recipe = true}, history_of(events));
  EXPECT_EQ(cluster.exit_code, 125);
  EXPECT_EQ(cluster.starts(), 0U);
  EXPECT_TRUE(cluster.coordinator->history().attempt_open);
  EXPECT_EQ(cluster.coordinator->history().adapted, (Adapted{{"--batch", 4}}));
}

TEST(Coordinator, AStalledWriterIsReplacedAFewTimesAndThenTheCommitFails) {
  ScriptedCluster cluster(two_ranks);
  cluster.begin_training();
  cluster.take_all();
  for (int minute = 0; minute < 30; ++minute) {
    cluster.pass(1min);
    cluster.reach(11);
  }
  EXPECT_EQ(cluster.ordered<order::KillWriter>().size(), 5U);
  EXPECT_THAT(cluster.said, HasSubstr("step 10 was NOT SAVED"));
  EXPECT_EQ(cluster.starts(), 1U);
}

TEST(Coordinator, AWorkerThatDoesNotFitThePoolEndsTheRun) {
  for (const from_rank::Hello& hello : {from_rank::Hello{protocol_version + 1, "", 1, 2},
                                        {protocol_version, "", 1, 4},
                                        {protocol_version, "", 2, 2},
                                        {protocol_version, "", 0, 2}}) {
    ScriptedCluster cluster(two_ranks);
    cluster.report(report::Hello{0, {protocol_version, "", 0, 2}});
    cluster.report(report::Hello{1, hello});
    EXPECT_EQ(cluster.sent<to_rank::Welcome>(0).size(), 1U);
    EXPECT_EQ(cluster.sent<to_rank::Refused>(1).size(), 1U);
    EXPECT_EQ(cluster.exit_code, 125);
  }
}

TEST(Coordinator, ASigkillAfterAStopSignalCostsNoRemedy) {
  ScriptedCluster first(two_ranks);
  first.begin_training();
  first.report(report::Signalled{SIGTERM});
  ScriptedCluster second(two_ranks, history_of(first.journal));
  EXPECT_EQ(second.starts(), 1U);
  EXPECT_TRUE(second.recorded<event::Failure>().empty());
}

TEST(Coordinator, RunningAKilledSupervisorAgainAlwaysStartsAnAttempt) {
  const ScriptedCluster first({.max_restarts = 0});
  EXPECT_EQ(ScriptedCluster(first.options, history_of(first.journal)).starts(), 1U);
}

TEST(Coordinator, OneInterruptOfTheWholeJobCountsOnce) {
  ScriptedCluster cluster(two_ranks);
  cluster.begin_training();
  cluster.from_all(from_rank::Signalled{SIGINT});
  cluster.pass(1s);
  cluster.report(report::Signalled{SIGINT});
  cluster.settle();
  EXPECT_TRUE(cluster.pool_alive);
}

TEST(Coordinator, AWorkerThatIsGoneFailsTheAttemptEvenIfItsLauncherLivesOn) {
  ScriptedCluster cluster(two_ranks);
  cluster.begin_training();
  cluster.deliver(report::Left{1});
  cluster.pass(31s);
  cluster.pass(1s);
  EXPECT_EQ(cluster.recorded<event::Failure>().at(0).failure.diagnosis.rank, 1);
}

}  // namespace
}  // namespace supervise::supervisor
