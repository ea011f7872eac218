#include "checkpoint/slot/late_copy.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <thread>

#include "checkpoint/slot/write_watch.h"
#include "tests/checkpoint/model.h"

namespace supervise::checkpoint::testing {
namespace {

class LateCopies : public ::testing::Test {
 protected:
  static constexpr std::size_t count = 1'500'000;
  static constexpr std::size_t mapped = 8 << 20;

  void SetUp() override {
    if (!WriteWatch()) GTEST_SKIP() << "this kernel cannot watch for writes";
    map(MAP_PRIVATE);
  }
  void TearDown() override { ::munmap(memory, mapped); }

  /// The tensor begins and ends in mid-page.
  void map(int kind) {
    memory = static_cast<float*>(::mmap(memory, mapped, PROT_READ | PROT_WRITE,
                                        kind | MAP_ANONYMOUS | (memory == nullptr ? 0 : MAP_FIXED), -1, 0));
    values = {memory + 3, count};
    std::ranges::copy(original, values.begin());
  }

  void begin(Scope scope = Scope::replicated, const std::set<std::string>& restless = {}) {
    const auto save = [&](StateWriter& out) {
      out.tensor("weights", {values.data(), DType::float32, {count}}, scope);
      out.tensor("small", {values.data() + 5000, DType::float32, {2000}}, scope);
    };
    const Capture capture({}, {{"model", {save, {}}}});
    late.reset();
    late = LateCopy::create(capture, restless);
    slot.begin_fill(capture, {{1, 1}, 1, 1}, 1, late.get());
  }

  [[nodiscard]] std::vector<float> loaded() const {
    std::vector<float> into(count);
    std::vector<Descriptor> slots;
    slots.emplace_back(::dup(slot.fd()));
    const auto read = [&](StateReader& in) {
      in.tensor("weights", {into.data(), DType::float32, {count}});
      in.skip("small");
    };
    load(*open_slots(std::move(slots), {1, 1}), {}, {{"model", {{}, read}}});
    return into;
  }

  void expect_good() {
    late->read();
    std::ranges::fill(values, 0.0F);  // The update.
    EXPECT_TRUE(late->changed().empty());
    slot.end_fill();
    EXPECT_TRUE(loaded() == original);
  }

  void expect_spoiled() {
    late->read();
    EXPECT_EQ(late->changed(), std::vector<std::string>{"'weights' in 'model'"});
    EXPECT_THROW((void)loaded(), Damaged);
  }

  const std::vector<float> original = noise(count, 1);
  float* memory = nullptr;
  std::span<float> values;
  Slot slot{mapped};
  std::unique_ptr<LateCopy> late;
};

TEST_F(LateCopies, LeaveTheSlotInvalidUntilTheyEnd) {
  begin();
  ASSERT_FALSE(late->empty());
  EXPECT_THROW((void)loaded(), Damaged);
  std::thread helper([this] { late->help(); });
  expect_good();
  helper.join();
}

TEST_F(LateCopies, TakeTheEdgesAtOnceAndIgnoreTheNeighbours) {
  begin();
  memory[0] = memory[count + 3] = values.front() = values.back() = 7;
  expect_good();
}

TEST_F(LateCopies, NoticeAWriteThatWasUndone) {
  begin();
  volatile float& one = values[count / 2];
  one = 7;
  one = original[count / 2];
  expect_spoiled();
}

TEST_F(LateCopies, NoticeAWriteByTheKernelAndLetItSucceed) {
  begin();
  const Descriptor zeros(::open("/dev/zero", O_RDONLY));
  EXPECT_EQ(::read(zeros.get(), &values[count / 2], 4), 4);
  expect_spoiled();
}

TEST_F(LateCopies, SurviveMemoryThatIsFreedDiscardedOrReplaced) {
  float* const middle = memory + (1 << 20);
  begin();
  ::munmap(middle, 4096);
  expect_spoiled();

  map(MAP_PRIVATE);
  begin();
  ::madvise(middle, 4096, MADV_DONTNEED);
  expect_spoiled();

  begin();
  map(MAP_PRIVATE);
  expect_spoiled();
}

TEST_F(LateCopies, AreNotDisturbedByAFork) {
  begin();
  const pid_t child = ::fork();
  if (child == 0) {
    std::ranges::fill(values, 7.0F);
    ::_exit(0);
  }
  int status = 1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  expect_good();
}

TEST_F(LateCopies, LeaveOutBuffersRestlessValuesAndSharedMemory) {
  begin(Scope::resizable);
  EXPECT_TRUE(late->empty());
  begin(Scope::replicated, {"'weights' in 'model'"});
  EXPECT_TRUE(late->empty());
  map(MAP_SHARED);
  begin();
  EXPECT_TRUE(late->empty());
  expect_good();
}

}  // namespace
}  // namespace supervise::checkpoint::testing
