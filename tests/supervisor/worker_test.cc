#include "supervise/worker.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "supervise/sampler.h"
#include "supervisor/worker/partition.h"
#include "tests/wrap/scratch.h"

namespace supervise::supervisor {
namespace {

std::vector<std::int64_t> order(const SamplerOptions& options, std::int64_t from, std::int64_t count) {
  std::vector<std::int64_t> samples(static_cast<std::size_t>(count));
  std::ranges::generate(samples, [&] { return sample_at(options, from++); });
  return samples;
}

TEST(Dealing, EachEpochHoldsEverySampleOnceInAnOrderOfItsOwn) {
  for (const std::int64_t size : {1, 2, 17, 256, 257, 5000}) {
    std::vector<std::int64_t> all(static_cast<std::size_t>(size));
    std::iota(all.begin(), all.end(), 0);
    auto second = order({.samples = size, .seed = 3}, size, size);
    EXPECT_TRUE(size < 17 || second != order({.samples = size, .seed = 3}, 0, size));
    EXPECT_TRUE(size < 17 || second != order({.samples = size, .seed = 4}, size, size));
    std::ranges::sort(second);
    EXPECT_EQ(second, all);
    EXPECT_EQ(order({.samples = size, .shuffle = false}, size, size), all);
  }
}

// The values come from the description in docs/api.md, written out in Python.
TEST(Dealing, TheOrderIsTheSpecifiedOne) {
  EXPECT_THAT(order({.samples = 1000, .seed = 1}, 997, 6), testing::ElementsAre(859, 927, 65, 979, 180, 694));
  EXPECT_THAT(order({.samples = 10'000'000'000, .seed = 7}, 0, 2), testing::ElementsAre(7702868866, 1746146268));
}

TEST(Dealing, TheGlobalBatchIsTheSameHoweverItIsCut) {
  for (const std::int64_t global : {1, 5, 256}) {
    for (const int ranks : {1, 2, 7}) {
      for (const std::int64_t micro : {1, 3, 36, 37, 1000}) {
        const SamplerOptions options{.samples = 300, .global_batch = global, .micro_batch = micro, .seed = 1};
        std::vector<std::int64_t> dealt;
        for (int rank = 0; rank < ranks; ++rank) {
          const Batch batch = partition_batch(options, 298, {rank, ranks});
          EXPECT_EQ(batch.size(), partition_batch(options, 298, {0, ranks}).size());
          for (const MicroBatch& part : batch) {
            EXPECT_THAT(std::ssize(part.samples), testing::AllOf(testing::Ge(1), testing::Le(micro)));
            if (part.weight == 0) continue;
            dealt.insert(dealt.end(), part.samples.begin(), part.samples.end());
            // Each sample counts alike in the mean over ranks.
            EXPECT_DOUBLE_EQ(part.weight / static_cast<double>(part.samples.size()) / ranks,
                             1.0 / static_cast<double>(global));
          }
        }
        EXPECT_EQ(dealt, order(options, 298, global));
      }
    }
  }
}

class WorkerTest : public Scratch {
 protected:
  State counter() {
    return {[this](StateWriter& out) { out.integer("count", count, Scope::replicated); },
            [this](StateReader& in) { count = in.integer("count"); }};
  }

  WorkerOptions options{.run_dir = "run"};
  std::int64_t count = 0;
};

TEST_F(WorkerTest, CallsOutOfOrderThrow) {
  Worker worker(options);
  EXPECT_THROW(Worker{options}, std::logic_error);
  EXPECT_THROW(worker.step(), std::logic_error);
  EXPECT_THROW((void)worker.finish(), std::logic_error);
  EXPECT_THROW((void)worker.cap("spans", {.first = 1, .floor = 2}), std::invalid_argument);
  EXPECT_THROW(Sampler(worker, {.samples = 0, .global_batch = 1}), std::invalid_argument);
  worker.track("state", counter());
  EXPECT_THROW(worker.track("state", counter()), std::logic_error);
  EXPECT_EQ(worker.restore(), 0);
  EXPECT_THROW(worker.track("late", counter()), std::logic_error);
  EXPECT_THROW((void)worker.local_eval(), std::logic_error);
  EXPECT_THROW(worker.evaluate([&] { worker.step(); }), std::logic_error);
  worker.step();
  EXPECT_EQ(worker.finish(), 0);
  EXPECT_THROW(worker.step(), std::logic_error);
}

TEST_F(WorkerTest, ADestructorCommitsNothingButAnEvaluationSavesFirst) {
  {
    Worker worker(options);
    worker.track("state", counter());
    ASSERT_EQ(worker.restore(), 0);
    count = 1;
    worker.step();
    worker.evaluate([] {});
    count = 2;
    worker.step();
  }
  Worker worker(options);
  worker.track("state", counter());
  EXPECT_EQ(worker.restore(), 1);
  EXPECT_EQ(count, 1);
}

TEST_F(WorkerTest, UnmatchedNamesAndOtherDataThrow) {
  const auto run = [&](const char* name, std::uint64_t seed) {
    Worker worker(options);
    Sampler sampler(worker, {.samples = 10, .global_batch = 4, .seed = seed});
    worker.track(name, sampler);
    const std::int64_t done = worker.restore();
    EXPECT_EQ(sampler.next().front().samples, order({.samples = 10, .seed = seed}, 4 * done, 4));
    worker.step();
    return worker.finish();
  };
  EXPECT_EQ(run("data", 1), 0);
  EXPECT_THROW(run("other", 1), StateMismatch);
  EXPECT_THROW(run("data", 2), StateMismatch);
  EXPECT_EQ(run("data", 1), 0);
}

}  // namespace
}  // namespace supervise::supervisor
