// Step records of tensors on a GPU, whose stream lags behind the host.
#include "supervisor/worker/step_recorder.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/cuda/fake_cuda.h"

namespace supervise::supervisor {
namespace {

class GpuRecords : public testing::Test {
 protected:
  GpuRecords() {
    const auto save = [this](StateWriter& out) {
      out.tensor("weights", view_of(*weights_), Scope::replicated);
      out.tensor("buffer", view_of(buffer_), Scope::resizable);
    };
    worker_.tracked.push_back({"model", {save, {}}});
    // The first record is on trial, which waits for the GPU.
    for (int i = 0; i < 2; ++i) queue_step();
    fake_cuda::run(this);
  }
  ~GpuRecords() override { fake_cuda::run(this); }

  TensorView view_of(std::vector<float>& values) {
    return {fake_cuda::device_address(values.data()),
            DType::float32,
            {std::ssize(values)},
            {},
            weights_,
            CudaMemory{1, this}};
  }

  void queue_step() {
    fake_cuda::launch(this, [this] { ++buffer_[0]; });
    recorder_.on_fence();
    fake_cuda::launch(this, [this] { std::ranges::fill(*weights_, weights_->front() + 1); });
    ++worker_.pulse().step;
    recorder_.on_step();
  }

  /// The last element of each tensor in the payload.
  std::vector<float> saved(std::int64_t step) {
    std::vector<float> values;
    recorder_.with_payload(step, {}, std::nullopt, [&](const checkpoint::Capture& payload) {
      for (const checkpoint::Value& value : payload.catalog().values) {
        payload.read({value.position, 0, value.bytes - sizeof(float), sizeof(float)},
                     std::as_writable_bytes(std::span(&values.emplace_back(), 1)));
      }
    });
    return values;
  }

  std::shared_ptr<std::vector<float>> weights_ = std::make_shared<std::vector<float>>(1 << 16);
  std::vector<float> buffer_{0};
  WorkerState worker_;
  StepRecorder recorder_{worker_, [](int, const checkpoint::Slot&) {}};
};

TEST_F(GpuRecords, AStepCountsOnlyOnceTheGpuHasDoneItAndIsNotWaitedFor) {
  const std::size_t waits = fake_cuda::counts().waits;
  queue_step();
  EXPECT_EQ(fake_cuda::counts().waits, waits);
  EXPECT_EQ(worker_.pulse().recorded_step, 2);
  EXPECT_TRUE(recorder_.is_coming(3));
  fake_cuda::run(this);
  EXPECT_EQ(worker_.pulse().recorded_step, 3);
}

TEST_F(GpuRecords, AStepIsSavedFromUnderAStreamThatIsStuckThoughTheHostHasRunAhead) {
  for (int i = 0; i < 4; ++i) queue_step();
  EXPECT_EQ(saved(2), (std::vector<float>{2, 2}));
  EXPECT_EQ(weights_->back(), 2);
}

TEST_F(GpuRecords, AnUpdateThatTheGpuHasBegunIsNeverUsed) {
  recorder_.on_fence();
  fake_cuda::run(this);
  EXPECT_THROW(saved(2), checkpoint::Damaged);
}

TEST_F(GpuRecords, WeightsThatWereSwappedBeforeTheFenceAreNoticed) {
  std::ranges::fill(*weights_, -1);
  EXPECT_THROW(saved(2), checkpoint::Damaged);
}

TEST(RecordBudget, GivesEveryStepARecordIfThatIsCheapAndFewerIfNot) {
  using namespace std::chrono_literals;
  const auto recorded_share = [](Duration cost) {
    RecordBudget budget;
    int records = 0;
    for (int step = 1; step <= 4096; ++step) {
      if (!budget.allows(step)) continue;
      budget.on_record(step, cost, Time{} + step * 100ms);
      records += step > 2048 ? 1 : 0;
    }
    return records / 2048.0;
  };
  EXPECT_EQ(recorded_share(400us), 1);
  EXPECT_EQ(recorded_share(1500us), 0.25);
  EXPECT_LT(recorded_share(20ms), 0.01);
}

}  // namespace
}  // namespace supervise::supervisor
