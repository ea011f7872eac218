#include <gmock/gmock.h>

#include <csignal>

#include "tests/coordinator/scripted_cluster.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

/// A run whose micro-batch has been halved after a stray kill.
class Lift : public testing::Test {
 protected:
  void adapt(bool can_stop = true) {
    cluster_.begin_training();
    cluster_.exits(1, {.signal = SIGKILL});
    cluster_.begin_training();
    if (can_stop) cluster_.from_all(from_rank::Can{capability::stop});
    ASSERT_EQ(adapted(), (Adapted{{"micro_batch", 4}}));
  }

  void train_for(Duration time) {
    cluster_.reach(step_ += 100);
    cluster_.pass(time);
  }

  [[nodiscard]] bool is_stopping() const { return cluster_.last_take().then_stop; }
  [[nodiscard]] const Adapted& adapted() const { return cluster_.coordinator->history().adapted; }

  ScriptedCluster cluster_{{.ranks = 2, .checkpoint_every = Steps{100'000}}};
  std::int64_t step_ = 1;
};

TEST_F(Lift, APlannedRestartLosesNoStepAndIsNoFailure) {
  adapt();
  train_for(9s);
  EXPECT_FALSE(is_stopping());
  train_for(2s);
  ASSERT_TRUE(is_stopping());
  cluster_.take_all();
  EXPECT_TRUE(cluster_.sent<to_rank::Stop>(0).at(0).restarts);
  for (const int rank : {0, 1}) cluster_.exits(rank, {.code = 75});

  EXPECT_EQ(cluster_.recorded<event::Failure>().size(), 1U);
  EXPECT_EQ(cluster_.recorded<event::Lifted>().at(0).step, step_ + 1);
  EXPECT_EQ(cluster_.ordered<order::Start>().at(2).restarts, 1);
  cluster_.join();
  EXPECT_TRUE(cluster_.sent<to_rank::Welcome>(0).back().adapted.empty());
  cluster_.from_all(from_rank::Loaded{step_ + 1});
  EXPECT_TRUE(cluster_.recorded<event::Restored>().at(0).from_memory);
}

TEST_F(Lift, ATrainerThatWouldNotLeaveItsLoopIsNotRestarted) {
  adapt(false);
  train_for(100s);
  cluster_.report(report::ResetWanted{});
  train_for(100s);
  EXPECT_FALSE(is_stopping());
  // The wish is kept for the next restart.
  cluster_.exits(1, {.signal = SIGKILL});
  EXPECT_TRUE(adapted().empty());
}

TEST_F(Lift, AResumeThatIsNotExactIsMadeOnlyIfTheUserAsks) {
  adapt();
  cluster_.from_all(from_rank::Inexact{"the data is not tracked"});
  train_for(100s);
  EXPECT_FALSE(is_stopping());
  cluster_.report(report::ResetWanted{});
  train_for(1s);
  EXPECT_TRUE(is_stopping());
}

TEST_F(Lift, ASnapshotThatCannotBeTakenCallsTheRestartOff) {
  adapt();
  train_for(11s);
  cluster_.take(0, Problem{Trouble::disk_full, "no space"});
  EXPECT_FALSE(is_stopping());
  EXPECT_TRUE(cluster_.sent<to_rank::Refused>(0).empty());
  EXPECT_FALSE(adapted().empty());
}

TEST_F(Lift, AStopThatComesMeanwhileIsAStop) {
  adapt();
  train_for(11s);
  cluster_.report(report::Signalled{SIGTERM});
  cluster_.take_all();
  EXPECT_FALSE(cluster_.sent<to_rank::Stop>(0).at(0).restarts);
  cluster_.writer_done();
  for (const int rank : {0, 1}) cluster_.exits(rank, {.code = 75});
  EXPECT_EQ(cluster_.exit_code, 75);
  EXPECT_TRUE(cluster_.recorded<event::Lifted>().empty());
}

TEST_F(Lift, AProgramsOwnPolicyCanKeepTheRemedy) {
  cluster_.options.lift_policy = [](const GoodStretch&) { return std::vector<Change>(); };
  adapt();
  train_for(100s);
  EXPECT_FALSE(is_stopping());
}

}  // namespace
}  // namespace supervise::supervisor
