// Decisions that involve several nodes.
#include <gmock/gmock.h>

#include <csignal>

#include "tests/coordinator/scripted_cluster.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

struct ThreeNodes : testing::Test {
  void finish_writing(int node, std::optional<Problem> problem = {}) {
    cluster.report(
        report::Wrote{cluster.ordered<order::Write>(node).back().number, from_writer::Done{std::move(problem)}}, node);
  }
  void begin_commit() {
    cluster.writes_slots_at_once = false;
    cluster.begin_training();
    cluster.take_all();
  }

  ScriptedCluster cluster{{.ranks = 1, .checkpoint_every = Steps{10}, .cluster = {.nodes = 3}}};
};

TEST_F(ThreeNodes, TheAttemptsMembersAreJournalled) {
  const std::vector<Member> members = cluster.recorded<event::Attempt>().at(0).members;
  ASSERT_EQ(members.size(), 3U);
  EXPECT_EQ(members[2].host, "host-2");
  EXPECT_EQ(cluster.ordered<order::Start>(2).at(0).assignment.first_rank, 2);
}

TEST_F(ThreeNodes, TheManifestWaitsForEveryNodesData) {
  begin_commit();
  for (const int node : {2, 0}) finish_writing(node);
  EXPECT_FALSE(cluster.job);
  finish_writing(1);
  EXPECT_EQ(std::get<job::Commit>(cluster.job.value()).snapshot.step, 10);
}

TEST_F(ThreeNodes, OneNodesFullDiskDiscardsTheSnapshotOnceAllHaveStoppedWriting) {
  begin_commit();
  finish_writing(1, Problem{Trouble::disk_full, "no space"});
  finish_writing(0);
  EXPECT_FALSE(cluster.job);
  finish_writing(2);
  EXPECT_TRUE(std::get<job::Discard>(cluster.job.value()).snapshot);
  cluster.writer_done();
  EXPECT_TRUE(cluster.recorded<event::Committed>().empty());
}

TEST_F(ThreeNodes, ALivelyWriterDoesNotHideAStalledOne) {
  begin_commit();
  finish_writing(0);
  for (int tick = 0; tick < 3; ++tick) {
    cluster.report(report::Wrote{cluster.ordered<order::Write>(1).back().number, from_writer::Working{}}, 1);
    cluster.pass(8s);
  }
  EXPECT_TRUE(cluster.ordered<order::KillWriter>(1).empty());
  EXPECT_EQ(cluster.ordered<order::KillWriter>(2).size(), 1U);
}

TEST_F(ThreeNodes, SlotsMustFitTheNodeWithTheLargestState) {
  // The average state of 2,000 bytes would fit twice into half of this.
  cluster.headroom = {{0, 9000}, {1, 9000}, {2, 9000}};
  cluster.join();
  while (cluster.job) cluster.writer_done();
  cluster.reach(1);
  for (const int rank : {0, 1, 2}) cluster.from(rank, from_rank::Measured{.bytes = rank == 2 ? 4000U : 1000U});
  EXPECT_EQ(cluster.sent<to_rank::MapSlot>(0).size(), 1U);
  EXPECT_EQ(cluster.ordered<order::HoldSlots>(2).back().usage.mapped, 4000U);
}

TEST_F(ThreeNodes, ADiagnosisCarriesItsNode) {
  cluster.begin_training();
  cluster.exits(2, {.signal = SIGSEGV});
  const Diagnosis diagnosis = cluster.recorded<event::Failure>().at(0).failure.diagnosis;
  EXPECT_EQ(diagnosis.node, 2);
  EXPECT_EQ(diagnosis.kind, FailureKind::process);
}

TEST_F(ThreeNodes, ALostNodeStopsTheRun) {
  cluster.begin_training();
  cluster.report(report::Lost{"closed its connection", true}, 1);
  const Diagnosis diagnosis = cluster.recorded<event::Failure>().at(0).failure.diagnosis;
  EXPECT_EQ(diagnosis.kind, FailureKind::node_lost);
  EXPECT_EQ(diagnosis.node, 1);
  EXPECT_EQ(cluster.starts(), 1U);
  EXPECT_EQ(cluster.exit_code, 75);
}

TEST_F(ThreeNodes, ANodeThatIsStuckOnItsDiskIsNamedAndLaterGivenUp) {
  cluster.report(report::Heartbeat{.disk_wait = 31s}, 2);
  EXPECT_THAT(cluster.said, HasSubstr("node 2 (host-2) has been waiting for its file system"));
  EXPECT_TRUE(cluster.pool_alive);
  cluster.report(report::Heartbeat{.disk_wait = 5min}, 2);
  EXPECT_EQ(cluster.recorded<event::Failure>().at(0).failure.diagnosis.node, 2);
  EXPECT_EQ(cluster.exit_code, 75);
}

TEST_F(ThreeNodes, OneInterruptThatReachesEveryNodeCountsOnce) {
  cluster.begin_training();
  for (const int node : {1, 0, 2}) {
    cluster.report(report::Signalled{SIGINT}, node);
    cluster.pass(1s);
  }
  EXPECT_TRUE(cluster.pool_alive);
  cluster.report(report::Signalled{SIGINT}, 2);
  EXPECT_EQ(cluster.exit_code, 130);
}

/// Two nodes of one rank each, of which rank 0 has loaded a checkpoint that rank 1 cannot find.
struct SlowDisk : testing::Test {
  SlowDisk() {
    cluster.join();
    cluster.writer_done();
    cluster.writer_done({.listed = {{1, 1}, {1, 2}}});
    cluster.from(0, from_rank::Loaded{.step = 20});
    cluster.from(1, missing);
  }

  const from_rank::Loaded missing{.problem = Problem{Trouble::missing, "a.h5 is missing"}};
  ScriptedCluster cluster{{.ranks = 1, .cluster = {.nodes = 2}}};
};

TEST_F(SlowDisk, ARankIsAskedAgainRatherThanAllFallingBack) {
  cluster.pass(1s);
  EXPECT_EQ(cluster.sent<to_rank::Load>(0).size(), 1U);
  EXPECT_EQ(cluster.sent<to_rank::Load>(1).at(1).snapshot, (checkpoint::SnapshotId{1, 2}));
  cluster.from(1, from_rank::Loaded{.step = 20});
  EXPECT_EQ(cluster.sent<to_rank::Begin>(0).at(0).step, 20);
}

TEST_F(SlowDisk, TheWaitEndsAndNamesTheRank) {
  cluster.pass(2min);
  cluster.from(1, missing);
  EXPECT_THAT(cluster.said, HasSubstr("rank 1 cannot see the checkpoint"));
  EXPECT_EQ(cluster.exit_code, 125);
}

}  // namespace
}  // namespace supervise::supervisor
