#include <gmock/gmock.h>

#include <csignal>

#include "tests/coordinator/scripted_cluster.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

class AtFailure : public testing::Test {
 protected:
  void train_to(std::int64_t step) {
    cluster_.capabilities.emplace_back(capability::failure_snapshot);
    cluster_.begin_training();
    cluster_.reach(step);
  }

  /// The rank answers all that it was asked for, in the latest request.
  void deliver(int rank) {
    const auto orders = cluster_.sent<to_rank::TakeAtFailure>(rank);
    for (const auto& [snapshot, slot, for_rank] : orders) {
      if (snapshot != orders.back().snapshot) continue;
      const from_rank::Taken taken{.sequence = snapshot.id.sequence, .for_rank = for_rank};
      cluster_.report(report::Said{rank, taken, slot.has_value()});
    }
  }

  ScriptedCluster cluster_{{.ranks = 3, .checkpoint_every = Steps{1000}}};
};

TEST_F(AtFailure, TheSurvivorsSaveTheStepBeforeThePoolIsKilled) {
  train_to(7);
  cluster_.exits(1, {.signal = SIGKILL});
  deliver(0);
  EXPECT_EQ(cluster_.starts(), 1U);
  deliver(2);
  EXPECT_EQ(cluster_.starts(), 2U);
  EXPECT_EQ(cluster_.ordered<order::Validate>().at(0).snapshot.step, 7);
  EXPECT_TRUE(cluster_.recorded<event::Failure>().at(0).failure.made_progress);
}

TEST_F(AtFailure, TheLastSurvivorTakesOverFromAHelperThatDies) {
  train_to(7);
  cluster_.exits(1, {.signal = SIGKILL});
  cluster_.exits(0, {.signal = SIGKILL});
  deliver(2);
  EXPECT_EQ(cluster_.ordered<order::Validate>().at(0).snapshot.step, 7);
}

TEST_F(AtFailure, NoSurvivorIsAskedForADeadRanksShard) {
  train_to(7);
  cluster_.from(0, from_rank::Can{capability::shards});
  cluster_.exits(1, {.signal = SIGKILL});
  EXPECT_TRUE(cluster_.sent<to_rank::TakeAtFailure>(0).empty());
  EXPECT_EQ(cluster_.starts(), 2U);
}

TEST_F(AtFailure, FewerRanksAreNoRemedyForShardedState) {
  const auto fewest_ranks = [this] {
    const std::vector<Knob> knobs = cluster_.recorded<event::Failure>().back().failure.knobs;
    return std::ranges::find(knobs, Role::ranks, &Knob::role)->floor;
  };
  cluster_.join();
  cluster_.exits(1, {.signal = SIGKILL});
  EXPECT_EQ(fewest_ranks(), 1);
  cluster_.join();
  cluster_.from(0, from_rank::Can{capability::shards});
  cluster_.exits(1, {.signal = SIGKILL});
  EXPECT_EQ(fewest_ranks(), 3);
}

TEST_F(AtFailure, TheWaitHasADeadline) {
  train_to(7);
  cluster_.exits(1, {.signal = SIGKILL});
  cluster_.pass(4s);
  EXPECT_EQ(cluster_.starts(), 1U);
  cluster_.pass(2s);
  EXPECT_EQ(cluster_.starts(), 2U);
  EXPECT_TRUE(cluster_.ordered<order::Validate>().empty());
}

TEST_F(AtFailure, WithNoSlotToSpareItGoesToTheDisk) {
  cluster_.headroom[head_node] = 7000;  // Room for one slot.
  train_to(7);
  cluster_.exits(1, {.signal = SIGKILL});
  EXPECT_FALSE(cluster_.sent<to_rank::TakeAtFailure>(0).at(0).slot);
  for (const int rank : {0, 2}) deliver(rank);
  cluster_.writer_done();
  EXPECT_EQ(cluster_.coordinator->history().durable_step(), 7);
  EXPECT_EQ(cluster_.starts(), 2U);
}

TEST_F(AtFailure, ARankThatRaisesIsLetGoOnceTheStepIsSaved) {
  train_to(7);
  cluster_.from(1, from_rank::Leaving{});
  for (const int rank : {0, 1}) deliver(rank);
  EXPECT_TRUE(cluster_.sent<to_rank::Farewell>(1).empty());
  deliver(2);
  EXPECT_EQ(cluster_.sent<to_rank::Farewell>(1).size(), 1U);
}

TEST(OneSample, AKillInTheLastPieceOfAnUnevenBatchStillHalvesTheBatch) {
  ScriptedCluster cluster({.ranks = 2});
  cluster.begin_training();
  cluster.reach(7, 1);
  cluster.exits(1, {.signal = SIGKILL});
  EXPECT_EQ(cluster.recorded<event::Failure>().at(0).adapted, (Adapted{{"micro_batch", 4}}));
}

from_rank::Collectives begun(std::map<std::string, std::int64_t> counts) { return {std::move(counts), {}}; }

TEST(AbsentRanks, ARankThatWaitsInAnotherGroupIsNotToBlame) {
  // Rank 0 waits for rank 1 in the world's group, which waits for rank 2 in one of their own.
  const auto absent = find_absent_ranks(
      {{0, begun({{"0", 9}})}, {1, begun({{"0", 8}, {"1", 4}})}, {2, begun({{"0", 8}, {"1", 3}})}}, 3);
  EXPECT_THAT(absent.value().ranks, testing::ElementsAre(2));
}

TEST(AbsentRanks, IfAllThatAnswerAgreeItIsTheOneThatDoesNot) {
  EXPECT_THAT(find_absent_ranks({{0, begun({{"0", 9}})}, {2, begun({{"0", 9}})}}, 3).value().ranks,
              testing::ElementsAre(1));
  EXPECT_FALSE(find_absent_ranks({{0, begun({{"0", 9}})}, {1, begun({{"0", 9}})}}, 2));
  EXPECT_FALSE(find_absent_ranks({{0, begun({})}}, 2));
}

}  // namespace
}  // namespace supervise::supervisor
