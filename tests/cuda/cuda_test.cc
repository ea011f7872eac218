// Device tensors, against a stand-in for the driver. tests/gpu/run needs a real one.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "checkpoint/cuda/side_stream.h"
#include "checkpoint/slot/async_copy.h"
#include "tests/checkpoint/model.h"
#include "tests/cuda/fake_cuda.h"

namespace supervise::checkpoint::testing {
namespace {

struct OnDevice {
  explicit OnDevice(float value) : values(700'000, value) {}

  template <typename View>
  View view() {
    return {.data = fake_cuda::device_address(values.data()),
            .shape = {std::ssize(values)},
            .strides = strides,
            .cuda = CudaMemory{1, this}};
  }

  std::vector<Tracked> tracked() {
    return {{"model",
             {[this](StateWriter& out) { out.tensor("weights", view<TensorView>(), Scope::replicated); },
              [this](StateReader& in) { in.tensor("weights", view<MutableTensorView>()); }}}};
  }

  std::vector<float> values;
  std::vector<std::int64_t> strides;
};

class CudaTest : public ::testing::Test {
 protected:
  CudaTest() {
    fake_cuda::counts() = {};
    fake_cuda::fail_with(0, 0);
    fake_cuda::launch(&saved, [this] { std::ranges::copy(noise(saved.values.size(), 1), saved.values.begin()); });
  }

  void expect_loads(Snapshot& snapshot) {
    OnDevice loaded(0);
    loaded.values.resize(saved.values.size());
    fake_cuda::launch(&loaded, [&] { std::ranges::fill(loaded.values, 2.0F); });
    load(snapshot, {}, loaded.tracked());
    EXPECT_TRUE(loaded.values == noise(saved.values.size(), 1));
  }

  OnDevice saved{1};  // With an update that is queued, but has not run yet.
};

TEST_F(CudaTest, CopiesStraightIntoThePinnedSlotAfterTheQueuedWork) {
  const auto snapshot = stage({saved.tracked()}, {1, 1}, 1);
  EXPECT_EQ(fake_cuda::counts().bytes_to_pinned, saved.values.size() * sizeof(float));
  EXPECT_EQ(fake_cuda::counts().bytes_to_pageable, 0U);
  EXPECT_EQ(fake_cuda::counts().pinned_now, 0U);
  EXPECT_TRUE(fake_cuda::has_default_capture_mode());
  expect_loads(*snapshot);
}

TEST_F(CudaTest, AShardOnTheDeviceIsLoadedFromThePiecesThatHoldIt) {
  constexpr std::int64_t rows = 700;
  constexpr std::int64_t columns = 1000;
  std::vector<std::vector<Tracked>> ranks;
  for (const std::int64_t offset : {0L, columns}) {
    const auto save = [this, offset](StateWriter& out) {
      auto view = saved.view<TensorView>();
      view.shape = {rows, columns};
      out.shard("weights", view, {{rows, 2 * columns}, {0, offset}});
    };
    ranks.push_back({{"model", {save, {}}}});
  }
  OnDevice loaded(0);
  const auto read = [&](StateReader& in) {
    auto view = loaded.view<MutableTensorView>();
    view.shape = {rows, columns};
    in.shard("weights", view, {{rows, 2 * columns}, {0, 300}});
  };
  load(*stage(ranks, {1, 1}, 1), {}, {{"model", {{}, read}}});
  std::vector<float> expected = noise(saved.values.size(), 1);
  for (auto row = expected.begin(); row != expected.end(); row += columns) std::rotate(row, row + 300, row + columns);
  EXPECT_TRUE(loaded.values == expected);
}

TEST_F(CudaTest, WorksAndWarnsWhenTheSlotCannotBePinned) {
  fake_cuda::fail_with(2, 0);
  ::testing::internal::CaptureStderr();
  const auto snapshot = stage({saved.tracked()}, {1, 1}, 1);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("cannot be pinned"));
  expect_loads(*snapshot);
}

TEST_F(CudaTest, AKernelThatDoesNotLoadIsReportedOnce) {
  fake_cuda::run(&saved);
  ::testing::internal::CaptureStderr();
  // The stand-in serves device 1 alone.
  EXPECT_EQ(cuda::SideStream::of(0), nullptr);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("do not overlap training (CUDA error"));
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(cuda::SideStream::of(0), nullptr);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST_F(CudaTest, ARestoreCopiesFromPinnedMemoryAndWaitsOnceIn16MiB) {
  saved.values.resize(10'000'001);
  const auto snapshot = stage({saved.tracked()}, {1, 1}, 1);
  fake_cuda::counts() = {};
  expect_loads(*snapshot);
  EXPECT_EQ(fake_cuda::counts().waits, 3U);
  EXPECT_EQ(fake_cuda::counts().bytes_from_pinned, saved.values.size() * sizeof(float));
  EXPECT_EQ(fake_cuda::counts().pinned_now, 0U);
}

TEST_F(CudaTest, WritesAShareWithoutASlot) {
  const TemporaryFolder folder;
  Store store(folder.path());
  store.write_rank_payload(Capture({}, saved.tracked()), {{1, 1}, 1, 1});
  store.commit({{1, 1}, 1, 1});
  expect_loads(*store.open({1, 1}));
}

TEST_F(CudaTest, RanksStillCrossCheck) {
  EXPECT_NO_THROW(stage({saved.tracked(), saved.tracked()}, {1, 1}, 1));
  OnDevice other(3);
  EXPECT_THROW(stage({saved.tracked(), other.tracked()}, {1, 1}, 1), RanksDisagree);
}

TEST_F(CudaTest, AFailedKernelLeavesNoValidSnapshot) {
  const Capture capture({}, saved.tracked());
  Slot slot(capture.slot_bytes());
  slot.fill(capture, {{1, 1}, 1, 1});
  fake_cuda::fail_with(0, 700);
  EXPECT_THROW(slot.fill(capture, {{1, 1}, 1, 1}), std::runtime_error);
  std::vector<Descriptor> slots;
  slots.emplace_back(::dup(slot.fd()));
  EXPECT_THROW(open_slots(std::move(slots), {1, 1}), Damaged);

  saved.strides = {2};
  EXPECT_THROW(Capture({}, saved.tracked()), std::invalid_argument);
}

class CudaOverlap : public CudaTest {
 protected:
  CudaOverlap() { slot.begin_fill(capture, {{1, 1}, 1, 1}, async.get()); }

  /// Runs a kernel on the trainer's stream before the copy gets its turn.
  void train(std::function<void()> kernel) {
    fake_cuda::launch(&saved, std::move(kernel));
    fake_cuda::run(&saved);
  }

  [[nodiscard]] std::unique_ptr<Snapshot> open() const {
    std::vector<Descriptor> slots;
    slots.emplace_back(::dup(slot.fd()));
    return open_slots(std::move(slots), {1, 1});
  }

  const Capture capture{{}, saved.tracked()};
  Slot slot{capture.slot_bytes()};
  std::unique_ptr<AsyncCopy> async = AsyncCopy::create(capture, {});
};

TEST_F(CudaOverlap, CopiesOnASideStreamWhatTheQueuedWorkLeft) {
  EXPECT_EQ(fake_cuda::counts().bytes_to_pinned, 0U);
  EXPECT_THROW((void)open(), Damaged);
  bool waited_for_the_trainer = false;
  fake_cuda::launch(&saved, [&] { waited_for_the_trainer = true; });
  async->copy();
  EXPECT_FALSE(waited_for_the_trainer);
  EXPECT_EQ(fake_cuda::counts().bytes_on_side_streams, saved.values.size() * sizeof(float));
  EXPECT_EQ(fake_cuda::counts().bytes_to_pinned, saved.values.size() * sizeof(float));

  train([this] { std::ranges::fill(saved.values, 9.0F); });  // The update, after the fence.
  EXPECT_TRUE(async->changed().empty());
  slot.end_fill();
  expect_loads(*open());
}

TEST_F(CudaOverlap, NoticesOneElementChangedBeforeTheFence) {
  train([this] { saved.values[123'456] = -saved.values[123'456]; });
  async->copy();
  EXPECT_EQ(async->changed(), std::vector<std::string>{"'weights' in 'model'"});
}

TEST_F(CudaOverlap, NoticesValuesThatWereSwappedAndSwappedBack) {
  const auto swap = [this] { std::swap(saved.values[1], saved.values[2]); };
  train(swap);
  async->copy();
  train(swap);
  EXPECT_EQ(async->changed().size(), 1U);
}

TEST_F(CudaOverlap, LeavesHostMemoryBuffersAndExcludedValuesToTheCaller) {
  EXPECT_EQ(AsyncCopy::create(Capture({}, Model({.trained = 700'000}, 1).tracked()), {}), nullptr);

  async = AsyncCopy::create(capture, {"'weights' in 'model'"});
  slot.begin_fill(capture, {{1, 1}, 1, 1}, async.get());
  EXPECT_TRUE(async->empty());
  slot.end_fill();
  expect_loads(*open());

  const auto save = [this](StateWriter& out) { out.tensor("weights", saved.view<TensorView>(), Scope::resizable); };
  const Capture buffer({}, {{"model", {save, {}}}});
  async = AsyncCopy::create(buffer, {});
  slot.begin_fill(buffer, {{1, 2}, 2, 1}, async.get());
  EXPECT_TRUE(async->empty());
}

TEST_F(CudaOverlap, AFailedDeviceIsAnError) {
  fake_cuda::fail_with(0, 700);
  EXPECT_THROW(async->copy(), std::runtime_error);
  EXPECT_THROW((void)open(), Damaged);
}

}  // namespace
}  // namespace supervise::checkpoint::testing
