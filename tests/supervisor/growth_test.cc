#include <gmock/gmock.h>

#include "tests/supervisor/fake_host.h"

namespace supervise::supervisor {
namespace {

using testing::HasSubstr;

constexpr std::int64_t limit = 1'000'000;

Options with_two_ranks(Options options) {
  options.ranks = 2;
  options.checkpoint_every = Steps{1'000'000};
  return options;
}

struct Growth : testing::Test {
  explicit Growth(Options options = {}) : host(with_two_ranks(std::move(options))) {
    host.begin_training();
    hold(0);
    host.pass(std::chrono::seconds(3));
  }

  /// Takes the next step, and the snapshot that is due there.
  void step_holding(std::int64_t bytes) {
    const auto takes = host.sent<to_rank::Take>(0);
    ++step;
    !takes.empty() && takes.back().info.step == step ? host.take_all() : host.reach(step);
    hold(bytes);
  }
  void hold(std::int64_t bytes) {
    host.loop->on_sample({.memory = static_cast<std::uint64_t>(bytes), .limit = limit, .headroom = limit - bytes});
    host.settle();
  }

  FakeHost host;
  std::int64_t step = 1;
};

TEST_F(Growth, EndsTheAttemptOnTheLastSnapshotThatFits) {
  std::int64_t bytes = limit / 2;
  for (; host.recorded<event::Failure>().empty() && bytes < 2 * limit; bytes += limit / 100) step_holding(bytes);
  while (host.job) host.writer_done();
  EXPECT_GT(bytes, limit * 97 / 100);
  EXPECT_LE(bytes, limit * 101 / 100);
  EXPECT_EQ(host.recorded<event::Failure>().at(0).failure.diagnosis.cause, Cause::host_memory);
  EXPECT_THAT(host.said, HasSubstr("climbing to its limit"));
  EXPECT_THAT(host.said, HasSubstr(", 0 steps lost"));
}

struct UnguardedGrowth : Growth {
  UnguardedGrowth() : Growth({.memory_guard = false}) {}
};

TEST_F(UnguardedGrowth, IsSavedButLeftToTheKernel) {
  for (std::int64_t bytes = limit / 2; bytes <= limit; bytes += limit / 100) step_holding(bytes);
  EXPECT_THAT(host.recorded<event::Failure>(), testing::IsEmpty());
  EXPECT_GT(host.sent<to_rank::Take>(0).size(), 1U);
}

struct UnguardedGrowthToOwnLimit : Growth {
  UnguardedGrowthToOwnLimit() : Growth({.memory_limit = limit, .memory_guard = false}) {}
};

TEST_F(UnguardedGrowthToOwnLimit, IsStillEndedOnASnapshot) {
  for (std::int64_t bytes = limit / 2; host.recorded<event::Failure>().empty() && bytes <= limit; bytes += limit / 100)
    step_holding(bytes);
  EXPECT_EQ(host.recorded<event::Failure>().at(0).failure.diagnosis.cause, Cause::host_memory);
}

TEST_F(Growth, LeavesAFullPoolThatHoldsSteadyAlone) {
  for (const int percent : {30, 60, 80, 95}) step_holding(limit * percent / 100);
  for (int i = 0; i < 1000; ++i) step_holding(limit * 99 / 100 + i % 7 * limit / 1000);
  EXPECT_EQ(host.plans.size(), 1U);
}

TEST(GrowthWatch, TakesSlotsThatAreStillBeingFilledForNoGrowth) {
  GrowthWatch watch;
  for (std::int64_t step = 0; step < 20; ++step) {
    const std::int64_t bytes = limit * (80 + step) / 100;
    const PoolSample sample{.memory = static_cast<std::uint64_t>(bytes), .limit = limit, .headroom = limit - bytes};
    const Time now = Time{} + std::chrono::milliseconds(10 * step);
    EXPECT_EQ(watch.on_sample(sample, step < 3 ? limit / 5 : 0, step, now), GrowthWatch::Outlook::calm);
  }
}

TEST_F(Growth, TakesEverHigherSpikesForNoTrend) {
  for (int percent = 80; percent < 100; ++percent) {
    step_holding(limit / 2);
    hold(limit * percent / 100);
  }
  EXPECT_EQ(host.sent<to_rank::Take>(0).size(), 1U);
}

}  // namespace
}  // namespace supervise::supervisor
