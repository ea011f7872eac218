#include "supervisor/launch/monitoring/samples.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "supervisor/launch/monitoring/time_spent.h"
#include "tests/temporary_folder.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

TEST(Samples, ALongAttemptStaysSmallAndKeepsItsPeaksItsStartAndItsEnd) {
  const TemporaryFolder folder;
  SampleLog log(folder.path());
  constexpr std::int64_t count = 20'000;
  for (std::int64_t i = 1; i <= count; ++i) {
    const bool spike = i == 777;
    log.add({.step = i < 10 ? std::nullopt : std::optional(50 * i),
             .phase = i % 4 == 0 ? Phase::eval : Phase::train,
             .elapsed = i * 500ms,
             .memory = spike ? 900U : 100U,
             .loss = spike ? 50.0 : 2.0,
             .rank_memory = {50, spike ? 850U : 50U}});
  }
  const std::vector<Sample> samples = read_samples(folder.path());

  ASSERT_GE(samples.size(), 256U);
  EXPECT_LE(samples.size(), 1024U);
  const Sample& peak = *std::ranges::max_element(samples, {}, &Sample::memory);
  EXPECT_EQ(peak.rank_memory, (std::vector<std::uint64_t>{50, 850}));
  EXPECT_EQ(peak.highest_loss, 50.0);
  EXPECT_NEAR(peak.elapsed.count(), 777 * 0.5, 32);
  EXPECT_EQ(std::ranges::find_if(samples, [](const Sample& one) { return one.step.has_value(); })->elapsed, 5s);
  EXPECT_EQ(samples.back().step, 1'000'000);
  EXPECT_EQ(samples.back().evaluating, count * 500ms / 4);
  EXPECT_EQ(recent_speed(samples), 100);
}

TEST(Samples, SpeedIsKnownForStepsThatTakeManyMinutesAndFallsInAStall) {
  std::vector<Sample> samples;
  for (int minute = 0; minute <= 25; ++minute) samples.push_back({.elapsed = minute * 1min, .step = minute / 10});
  EXPECT_EQ(recent_speed(std::span(samples).first(15)), std::nullopt);
  EXPECT_DOUBLE_EQ(*recent_speed(samples), 1.0 / 600);
  samples.push_back({.elapsed = 60min, .step = 2});
  EXPECT_DOUBLE_EQ(*recent_speed(samples), 1.0 / 2400);
}

TEST(TimeSpent, WorkPastTheRestorePointIsLostAndAWaitInTheQueueIsLeftOut) {
  RecordReader reader("no-such-run");
  const auto at = [&](Duration time, const Event& event) { reader(event, WallTime() + time); };
  event::Failure failure{.attempt = 1, .lasted = 100s};
  failure.failure.diagnosis.step = 100;
  at(0s, event::Started{});
  at(0s, event::Attempt{.attempt = 1});
  at(80s, event::Committed{.info = {{1, 1}, 80}});
  at(101s, failure);
  at(101s, event::Ended{});
  at(24h + 101s, event::Started{});
  at(24h + 102s, event::Attempt{.attempt = 2});
  at(24h + 105s, event::Restored{.id = {1, 1}, .step = 80});
  at(24h + 205s, event::Ended{});
  const RunRecord record = reader.finish();
  const TimeSpent spent = account_for(record);

  EXPECT_EQ(record.waited, 24h);
  EXPECT_EQ(record.length, 205s);
  EXPECT_EQ(spent.lost_steps, 20);
  EXPECT_EQ(spent.lost, 20s);
  EXPECT_EQ(spent.restarting, 5s);
  EXPECT_EQ(spent.training, 180s);
}

TEST(TimeSpent, ATrainersOwnCheckpointKeepsTheStepsBeforeIt) {
  const ResumePoint point{.from = ResumePoint::From::checkpoint, .path = "last.pt"};
  RunRecord record;
  record.attempts.push_back({.end = 100s, .ready = 0s, .last_step = 100, .failure = event::Failure{}});
  record.attempts.push_back({.started = {.resume = point}, .begin = 100s, .end = 200s, .ready = 105s});
  EXPECT_EQ(account_for(record).lost_steps, 0);
  EXPECT_EQ(account_for(record).untimed_restarts, 1);

  record.attempts.back().resumed_step = 80;
  EXPECT_EQ(account_for(record).lost_steps, 20);
  EXPECT_EQ(account_for(record).untimed_restarts, 0);
}

}  // namespace
}  // namespace supervise::supervisor
