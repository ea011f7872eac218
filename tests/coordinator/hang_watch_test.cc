#include "supervisor/coordinator/hang_watch.h"

#include <gtest/gtest.h>

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

struct Watched {
  explicit Watched(std::optional<std::chrono::milliseconds> timeout = {}) : watch(timeout, now) {}

  std::optional<policies::Finding> after(Duration time) { return watch.on_tick(vitals, now += time); }
  void beat(int rank, Phase phase, std::int64_t step) {
    vitals.pulses[rank] = {{phase, step}, vitals.pulses[rank].beats + 1};
    ASSERT_FALSE(after(0s));
  }
  void print() {
    ++vitals.output[0];
    ASSERT_FALSE(after(0s));
  }
  /// A minute in which the pool only uses the CPU.
  auto spin() {
    cpu_ticks += 100;
    watch.on_sample({.cpu_ticks = cpu_ticks}, now + 1min);
    return after(1min);
  }

  Time now;
  Vitals vitals{.output = {0}};
  HangWatch watch;
  std::uint64_t cpu_ticks = 0;
};

TEST(HangWatch, LeavesAWrappedProgramAloneWithoutATimeout) { EXPECT_FALSE(Watched().after(1000h)); }

TEST(HangWatch, TimesAWrappedProgramsSilenceMoreKindlyBeforeItsFirstOutput) {
  Watched pool(30s);
  EXPECT_FALSE(pool.after(4min));
  pool.print();
  EXPECT_FALSE(pool.after(30s));
  EXPECT_TRUE(pool.after(1s));
}

TEST(HangWatch, WorkExcusesAStartUpButNotASpinningCollective) {
  Watched pool(30s);
  for (int minute = 0; minute < 90; ++minute) EXPECT_FALSE(pool.spin());
  pool.beat(0, Phase::train, 1);
  EXPECT_TRUE(pool.spin());
}

TEST(HangWatch, LearnsHowLongEachPhaseTakes) {
  Watched pool;
  pool.beat(0, Phase::eval, 1);
  EXPECT_FALSE(pool.after(1h));
  pool.beat(0, Phase::train, 1);
  EXPECT_FALSE(pool.after(9min));
  pool.beat(0, Phase::eval, 2);
  EXPECT_FALSE(pool.after(9h));
  pool.beat(0, Phase::train, 2);
  EXPECT_FALSE(pool.after(89min));
  EXPECT_TRUE(pool.after(2min));
}

TEST(HangWatch, NamesTheRankThatIsBehindUnlessItOnlyWaitsForAnother) {
  std::vector<policies::RankEvidence> ranks;
  for (const int rank : {0, 1, 2}) ranks.push_back({.rank = rank, .heartbeat = {{Phase::train, rank == 1 ? 4 : 5}}});
  EXPECT_EQ(Watched().watch.stuck_rank(ranks), 1);
  ranks[0].output = ranks[1].output = "supervise: fatal signal SIGABRT, stack:\n  #0 c10d::Work::wait() (lib.so+0x1)\n";
  EXPECT_EQ(Watched().watch.stuck_rank(ranks), 2);
}

TEST(HangWatch, WorkExcusesAWorkersSetUpButNotItsFirstStep) {
  Watched pool(30s);
  pool.vitals.pulses[0] = {};
  for (int minute = 0; minute < 90; ++minute) EXPECT_FALSE(pool.spin());
  pool.vitals.pulses[0].heartbeat.phase = Phase::train;
  for (int minute = 0; minute <= 5; ++minute) EXPECT_FALSE(pool.spin());
  EXPECT_TRUE(pool.spin());
}

/// Ranks whose Python stacks have these frames, innermost first.
std::vector<policies::RankEvidence> stuck_in(const std::vector<std::vector<std::string>>& stacks) {
  std::vector<policies::RankEvidence> ranks;
  for (const auto& frames : stacks) {
    const int rank = static_cast<int>(ranks.size());
    std::string output = "Current thread 0x" + std::to_string(rank) + " (most recent call first):\n";
    for (const auto& frame : frames) output += "  File " + frame + '\n';
    ranks.push_back({.rank = rank, .output = output + "\nExtension modules: torch._C\n"});
  }
  return ranks;
}

TEST(HangWatch, NamesARankThatIsStuckInsideAModelUnderDdp) {
  const std::string ddp = "\"torch/nn/parallel/distributed.py\", line 1 in forward";
  EXPECT_EQ(Watched().watch.stuck_rank(stuck_in({{ddp}, {"\"net.py\", line 2 in forward", ddp}})), 1);
}

TEST(HangWatch, NamesTheRankThatIsNotWhereTheOthersAre) {
  const std::string item = "\"fit.py\", line 9 in log_loss";
  EXPECT_EQ(Watched().watch.stuck_rank(stuck_in({{item}, {item}, {"\"data.py\", line 2 in read"}})), 2);
}

TEST(HangWatch, NamesNoRankIfNoneStandsOut) {
  const auto waiting = stuck_in({{"\"c10d.py\", line 1 in barrier"}, {"\"c10d.py\", line 2 in all_reduce"}});
  EXPECT_EQ(Watched().watch.stuck_rank(waiting), std::nullopt);
  Watched pool;
  pool.vitals.output = {0, 0};
  pool.print();
  EXPECT_EQ(pool.watch.stuck_rank({{.rank = 0}, {.rank = 1}}), std::nullopt) << "only rank 0 prints, as is usual";
}

TEST(HangWatch, NamesOneOfATrainersOwnRanksOnlyIfItIsBehind) {
  Watched pool;
  for (const int rank : {0, 1}) pool.beat(rank, Phase::train, 4);
  EXPECT_EQ(pool.watch.rank_behind(), std::nullopt);
  pool.beat(0, Phase::train, 5);
  EXPECT_EQ(pool.watch.rank_behind(), 1);
}

TEST(HangWatch, WaitsForADebugger) {
  Watched pool(30s);
  pool.beat(0, Phase::train, 1);
  pool.watch.on_sample({.debugged = true}, pool.now + 5h);
  EXPECT_FALSE(pool.after(5h));
  pool.vitals.at_prompt = true;
  EXPECT_FALSE(pool.after(5h));
}

}  // namespace
}  // namespace supervise::supervisor
