#include <gmock/gmock.h>

#include "supervisor/agent/memory/pressure.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::uint64_t limit = 1'000'000;

/// A pool under a cgroup's limit, which trains one step a second.
struct TrainingPool {
  explicit TrainingPool(MemoryPressure::Limits limits = {}) : pressure(limits) {}

  std::vector<Relief> hold(std::uint64_t bytes) {
    const PoolReading reading{{.memory = bytes, .limit = limit}, {limit, limit - bytes - load.standbys}};
    return pressure.on_reading(reading, load, now);
  }
  std::vector<Relief> step_holding(std::uint64_t bytes) {
    load.training_step = load.training_step.value_or(0) + 1;
    now += 1s;
    return hold(bytes);
  }
  /// Leaks 1% of the limit in each step, and returns the percentage at which each relief first came.
  std::map<Relief, std::uint64_t> leak() {
    std::map<Relief, std::uint64_t> first;
    for (std::uint64_t percent = 50; percent <= 100; ++percent) {
      for (const Relief relief : step_holding(limit * percent / 100)) first.emplace(relief, percent);
    }
    return first;
  }

  MemoryPressure pressure;
  PoolLoad load;
  Time now;
};

TEST(MemoryPressure, ALeakIsSavedEarlyAndEndedOnTheLastStepThatFits) {
  const auto first = TrainingPool().leak();
  EXPECT_LT(first.at(Relief::snapshot_soon), 95U);
  EXPECT_GE(first.at(Relief::save_and_end), 97U);
}

TEST(MemoryPressure, PoolsThatShareAMachineEachCountOnTheirShareOfWhatIsFree) {
  const PoolReading reading{{.memory = limit / 8, .limit = limit}, {limit, limit / 2}};
  const MemoryPressure alone({});
  const MemoryPressure one_of_four({.sharers = 4});
  EXPECT_EQ(alone.headroom(reading, 0), limit / 2);
  EXPECT_EQ(one_of_four.headroom(reading, 0), limit / 8);
  EXPECT_EQ(4 * one_of_four.standby_budget(reading, 0), alone.standby_budget(reading, 0));
}

TEST(MemoryPressure, OneOfSeveralPoolsIsEndedAheadOfTheKernelThoughItHoldsLessThanHalf) {
  const auto is_killed = [](int sharers) {
    constexpr std::uint64_t gibibyte = 1 << 30;
    MemoryPressure pressure({.sharers = sharers});
    Time now;
    for (std::uint64_t left = gibibyte / 2; left > 0; left -= gibibyte / 1024) {
      now += 1ms;
      if (pressure.on_room({.limit = gibibyte, .left = left}, (gibibyte - left) / 4, 0, now)) return true;
    }
    return false;
  };
  EXPECT_FALSE(is_killed(1));
  EXPECT_TRUE(is_killed(4));
}

TEST(MemoryPressure, WithoutTheGuardALeakIsSavedButLeftToTheKernel) {
  const auto first = TrainingPool({.guard = false}).leak();
  EXPECT_TRUE(first.contains(Relief::snapshot_soon));
  EXPECT_FALSE(first.contains(Relief::save_and_end));
}

TEST(MemoryPressure, WithoutTheGuardALeakToOurOwnLimitIsStillEnded) {
  EXPECT_TRUE(TrainingPool({.own = limit, .guard = false}).leak().contains(Relief::save_and_end));
}

TEST(MemoryPressure, LeavesAFullPoolThatHoldsSteadyAlone) {
  TrainingPool pool;
  for (const unsigned percent : {30, 60, 80, 95}) pool.step_holding(limit * percent / 100);
  for (unsigned i = 0; i < 1000; ++i)
    EXPECT_THAT(pool.step_holding(limit * 99 / 100 + i % 5 * limit / 1000), IsEmpty());
}

TEST(MemoryPressure, TakesEverHigherSpikesForNoTrend) {
  TrainingPool pool;
  for (unsigned percent = 80; percent < 100; ++percent) {
    EXPECT_THAT(pool.step_holding(limit / 2), IsEmpty());
    EXPECT_THAT(pool.hold(limit * percent / 100), IsEmpty());
  }
}

TEST(MemoryPressure, GivesUpStandbysBeforeSlots) {
  TrainingPool pool;
  pool.load = {.slots = {.mapped = limit / 5}, .standbys = limit / 10};
  EXPECT_THAT(pool.hold(limit * 60 / 100), IsEmpty());
  EXPECT_THAT(pool.hold(limit * 80 / 100), ElementsAre(Relief::drop_standbys));
  pool.load.standbys = 0;
  EXPECT_THAT(pool.hold(limit * 96 / 100), ElementsAre(Relief::release_slots));
}

TEST(MemoryPressure, SlotsAloneNeverGetThePoolKilledForOurOwnLimit) {
  MemoryPressure pressure({.own = limit});
  PoolReading reading{.sample = {.memory = 2 * limit}, .without_slots = limit};
  EXPECT_THAT(pressure.on_reading(reading, {.slots = {.mapped = limit}}, {}), ElementsAre(Relief::release_slots));
  reading.without_slots = limit + 1;
  EXPECT_THAT(pressure.on_reading(reading, {}, {}), ElementsAre(Relief::kill_pool));
}

TEST(GrowthWatch, TakesSlotsThatAreStillBeingFilledForNoGrowth) {
  GrowthWatch watch;
  for (unsigned step = 0; step < 20; ++step) {
    const std::uint64_t bytes = limit * (80 + step) / 100;
    const PoolSample sample{.memory = bytes, .limit = limit, .headroom = limit - bytes};
    const Time now = Time{} + std::chrono::milliseconds(10 * step);
    EXPECT_EQ(watch.on_sample(sample, step < 3 ? limit / 5 : 0, step, now), GrowthWatch::Outlook::calm);
  }
}

}  // namespace
}  // namespace supervise::supervisor
