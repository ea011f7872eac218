#include "supervisor/agent/probes/climb.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

namespace supervise::supervisor {
namespace {

constexpr double mib = 1 << 20;
constexpr double gib = 1 << 30;

struct Outcome {
  std::optional<double> left_at_alarm;  ///< Negative if the kernel was first.
  int looks = 0;
};

/// Looks when told to, and a little late, at a job whose memory is a function of time in seconds.
Outcome watch(double limit, double seconds, const std::function<double(double)>& held) {
  Climb climb;
  Outcome outcome;
  for (Duration now{}; now < std::chrono::duration<double>(seconds);
       now += climb.pause() + std::chrono::milliseconds(1)) {
    const double left = limit - held(std::chrono::duration<double>(now).count());
    ++outcome.looks;
    climb.add(Time(now), static_cast<std::uint64_t>(std::max(left, 0.0)));
    if (left >= 0 && !climb.doomed(static_cast<std::uint64_t>(limit))) continue;
    outcome.left_at_alarm = left;
    break;
  }
  return outcome;
}

TEST(Climb, AnyRateIsCaughtJustBeforeTheLimit) {
  for (const double limit : {1 * gib, 16 * gib, 512 * gib}) {
    for (const double rate : {0.01 * mib, mib, 100 * mib, gib, 7 * gib}) {
      // It holds nearly all for a while, and then grows.
      const double spare = std::min(limit / 2, 20 * mib + rate);
      const auto left =
          watch(limit, 1e4, [&](double t) { return limit - spare + rate * std::max(0.0, t - 30); }).left_at_alarm;
      EXPECT_GT(left.value_or(0), 0) << limit << " at " << rate;
      EXPECT_LT(left.value_or(0), std::max(8 * mib, rate / 49)) << limit << " at " << rate;
    }
  }
}

TEST(Climb, ALeakInBurstsIsCaught) {
  for (const double burst : {mib, 4 * mib, 30 * mib, 200 * mib}) {
    const auto held = [&](double t) {
      return 7.5 * gib + burst * std::floor(t) + std::min(burst, 2 * gib * std::fmod(t, 1));
    };
    EXPECT_GT(watch(8 * gib, 1e3, held).left_at_alarm.value_or(0), 0) << burst;
  }
}

TEST(Climb, AFastClimbThatStopsShortIsLeftAlone) {
  EXPECT_FALSE(watch(8 * gib, 60, [](double t) { return std::min(7.93 * gib, 3 * gib * t); }).left_at_alarm);
}

TEST(Climb, AJobThatSitsAtTheBrinkIsLeftAlone) {
  const auto held = [](double t) { return 8 * gib - std::max(12 * mib, gib - 100 * mib * t) + mib * std::sin(40 * t); };
  EXPECT_FALSE(watch(8 * gib, 60, held).left_at_alarm);
}

TEST(Climb, APeakThatWasSurvivedMayBeReachedAgainButNotPassed) {
  const auto held = [](double t, double second_peak) {
    if (t < 20) return std::min(8 * gib - 30 * mib, 7 * gib + 100 * mib * t);
    return std::min(second_peak, 6 * gib + 6 * gib * std::fmod(t, 1));
  };
  EXPECT_FALSE(watch(8 * gib, 60, [&](double t) { return held(t, 8 * gib - 28 * mib); }).left_at_alarm);
  EXPECT_GT(watch(8 * gib, 60, [&](double t) { return held(t, 9 * gib); }).left_at_alarm.value_or(0), 0);
}

TEST(Climb, LooksComeMoreOftenAsRoomShrinks) {
  const auto looks = [](double left) { return watch(512 * gib, 100, [&](double) { return 512 * gib - left; }).looks; };
  EXPECT_LE(looks(100 * gib), 100);
  EXPECT_GT(looks(gib), 5 * looks(100 * gib));
  EXPECT_GT(looks(20 * mib), 2 * looks(gib));
}

}  // namespace
}  // namespace supervise::supervisor
