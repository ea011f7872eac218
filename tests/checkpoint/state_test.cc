#include <sys/mman.h>

#include <cmath>
#include <numeric>

#include "tests/checkpoint/disk_fixture.h"
#include "tests/checkpoint/sample.h"

namespace supervise::checkpoint::testing {
namespace {

using Save = std::function<void(StateWriter&)>;
using Load = std::function<void(StateReader&)>;
constexpr Scope replicated = Scope::replicated;

std::unique_ptr<Snapshot> stage_ranks(const std::vector<Save>& saves) {
  std::vector<std::vector<Tracked>> ranks(saves.size());
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) ranks[rank] = {{"model", {saves[rank], {}}}};
  return stage(ranks, {1, 1}, 1);
}

void restore(Snapshot& snapshot, const Load& loader, Place place = {}) {
  load(snapshot, place, {{"model", {{}, loader}}});
}

/// Loads the state from its slots, and then from a checkpoint of them.
void round_trip(const Save& save, const Load& loader) {
  const auto staged = stage_ranks({save});
  restore(*staged, loader);
  const TemporaryFolder run;
  Store store(run.path());
  restore(*store.open(commit_snapshot(store, *staged).info.id), loader);
}

TEST(State, EveryTypeShapeAndNameComesBack) {
  FaultyFileSystem disk;
  Store store("/run", disk);
  for (std::int64_t step = 1; step <= 3; ++step) {
    const Sample first(step, 0);
    const Sample second(step, 1);
    const auto staged = stage({first.tracked(), second.tracked()}, {1, step}, step);
    const auto stored = store.open(commit_snapshot(store, *staged).info.id);
    for (Snapshot* snapshot : {staged.get(), stored.get()})
      EXPECT_TRUE(first.is_in(*snapshot) && second.is_in(*snapshot));
  }
}

TEST(State, ViewsWithAnyStridesAreSavedAndLoadedInRowMajorOrder) {
  std::vector<std::int32_t> memory(700'000);
  std::iota(memory.begin(), memory.end(), 0);
  const std::vector<std::int64_t> shape{3, 301, 503};
  const std::vector<std::vector<std::int64_t>> layouts{
      {1, 3, 903}, {200'000, 600, 1}, {0, 1, 0}, {151'403, 503, 1}, {9, -1, 2}};
  for (const auto& strides : layouts) {
    std::vector<std::int32_t> expected;
    for (std::int64_t i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
      const std::int64_t at = i / 503 / 301 * strides[0] + i / 503 % 301 * strides[1] + i % 503 * strides[2];
      expected.push_back(static_cast<std::int32_t>(1000 + at));
    }
    round_trip([&](StateWriter& out) { out.tensor("x", {&memory[1000], DType::int32, shape, strides}, replicated); },
               [&](StateReader& in) {
                 std::vector<std::int32_t> loaded(expected.size());
                 in.tensor("x", {loaded.data(), DType::int32, shape});
                 EXPECT_TRUE(loaded == expected);
                 in.tensor("x", {loaded.data(), DType::int32, shape, layouts[0]});
                 EXPECT_EQ(loaded[2 + 3 * 300 + 903 * 7], expected[(2 * 301 + 300) * 503 + 7]);
               });
  }
}

TEST(State, ATemporaryLivesUntilItIsCopied) {
  const auto save = [](StateWriter& out) {
    for (const float value : {1.0F, 2.0F}) {
      const auto temporary = std::make_shared<float>(value);
      out.tensor(std::to_string(value), {temporary.get(), DType::float32, {}, {}, temporary}, replicated);
    }
  };
  round_trip(save, [](StateReader& in) {
    for (const auto& name : in.names()) {
      float value = 0;
      in.tensor(name, {&value, DType::float32, {}});
      EXPECT_EQ(std::to_string(value), name);
    }
  });
}

TEST(State, TiedTensorsAreStoredOnceAndReplicatedOnesAreDealtEvenly) {
  std::vector<float> memory(120'000);
  const auto save = [&](StateWriter& out) {
    for (std::size_t i = 0; i < 24; ++i) {
      out.tensor(std::to_string(i), {&memory[i / 2 * 10'000], DType::float32, {10'000}}, replicated);
    }
  };
  for (int rank = 0; rank < 3; ++rank) {
    const Capture capture({rank, 3}, {{"model", {save, {}}}});
    EXPECT_EQ(capture.raw_bytes(), 160'000U);
    EXPECT_LT(capture.slot_bytes(), 165'000U);
  }
}

TEST(State, AHundredThousandTensorsAndAVeryLongNameComeBackInOrder) {
  std::vector<std::int32_t> memory(100'000);
  std::iota(memory.begin(), memory.end(), 0);
  std::vector<std::string> names(memory.size());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = "layer." + std::to_string(i);
  names.back() = std::string(70'000, 'n');
  round_trip(
      [&](StateWriter& out) {
        for (std::size_t i = 0; i < names.size(); ++i)
          out.tensor(names[i], {&memory[i], DType::int32, {1}}, replicated);
      },
      [&](StateReader& in) {
        EXPECT_TRUE(in.names() == names);
        std::vector<std::int32_t> loaded(memory.size());
        for (std::size_t i = 0; i < names.size(); ++i) in.tensor(names[i], {&loaded[i], DType::int32, {1}});
        EXPECT_TRUE(loaded == memory);
      });
}

// Untouched memory reads as zeros and costs nothing, and a stride of 0 folds all rows onto the last.
TEST(State, ATensorOverFourGibIsStored) {
  constexpr std::int64_t columns = 1 << 20;
  constexpr std::int64_t rows = 1025;
  constexpr std::size_t bytes = sizeof(float) * rows * columns;
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  ::madvise(memory, bytes, MADV_HUGEPAGE);
  const auto last_row = noise(columns, 1);
  std::copy(last_row.begin(), last_row.end(), static_cast<float*>(memory) + (rows - 1) * columns);
  const auto save = [&](StateWriter& out) { out.tensor("x", {memory, DType::float32, {rows, columns}}, replicated); };
  const std::vector<Tracked> tracked{{"model", {save, {}}}};
  const SnapshotInfo info{{1, 1}, 1, 1};
  const TemporaryFolder run;
  Store store(run.path());
  store.write_rank_payload(Capture({}, tracked), info);
  EXPECT_EQ(store.commit(info).raw_bytes, bytes);

  std::vector<float> loaded(columns);
  const Load folded = [&](StateReader& in) {
    in.tensor("x", {loaded.data(), DType::float32, {rows, columns}, {0, 1}});
  };
  restore(*store.open(info.id), folded);
  EXPECT_TRUE(loaded == last_row);
  if (std::getenv("SUPERVISE_LARGE_TESTS") != nullptr) {  // A slot takes real memory.
    loaded.assign(columns, 0);
    restore(*stage({tracked}, info.id, 1), folded);
    EXPECT_TRUE(loaded == last_row);
  }
  ::munmap(memory, bytes);
}

TEST(State, AMaskMayHoldInfinityButWeightsMayNot) {
  const float value = -INFINITY;
  const auto staged = [&](Values values) {
    return stage_ranks({[&](StateWriter& out) {
      out.tensor("x", {&value, DType::float32, {1}}, Scope::per_rank, values);
      out.real("best", INFINITY, replicated);
    }});
  };
  FaultyFileSystem disk;
  check_finite(*staged(Values::any));
  Store store("/run", disk);
  EXPECT_TRUE(commit_snapshot(store, *staged(Values::any)).full);
  EXPECT_THAT([&] { check_finite(*staged(Values::finite)); },
              ThrowsMessage<NotFinite>("'x' in 'model' on rank 0 holds a NaN or an infinity"));
}

TEST(State, EachRankGetsItsOwnValuesInItsOwnOrderOrRankZerosAfterAResize) {
  const auto snapshot = stage_ranks({[](StateWriter& out) {
                                       out.integer("a", 1, replicated);
                                       out.integer("own", 10, Scope::resizable);
                                       out.integer("b", 2, replicated);
                                     },
                                     [](StateWriter& out) {
                                       out.integer("own", 11, Scope::resizable);
                                       out.integer("a", 1, replicated);
                                       out.integer("b", 2, replicated);
                                       out.integer("extra", 3, Scope::resizable);
                                     }});
  const auto seen = [&](Place place) {
    std::string text;
    const auto note = [&](StateReader& in) {
      for (const auto& name : in.names()) text += name + "=" + std::to_string(in.integer(name)) + " ";
      text += (in.resized() ? "resized " : "") + std::to_string(in.rank());
    };
    restore(*snapshot, note, place);
    return text;
  };
  EXPECT_EQ(seen({0, 2}), "a=1 own=10 b=2 0");
  EXPECT_EQ(seen({1, 2}), "own=11 a=1 b=2 extra=3 1");
  EXPECT_EQ(seen({2, 3}), "a=1 own=10 b=2 resized 2");
}

TEST(State, AMismatchNamesTheValueAndBothSides) {
  float memory[6] = {};
  const Save save = [&](StateWriter& out) {
    out.tensor("w", {memory, DType::float32, {2, 3}}, replicated);
    out.integer("n", 1, Scope::per_rank);
  };
  EXPECT_FALSE(Capture({}, {{"model", {save, {}}}}).resizable());
  const auto snapshot = stage_ranks({save});
  const auto problem = [&](const std::vector<Tracked>& tracked, Place place = {}) -> std::string {
    try {
      load(*snapshot, place, tracked);
      return "none";
    } catch (const StateMismatch& error) {
      return error.what();
    }
  };
  const auto loading = [](const Load& loader) { return std::vector<Tracked>{{"model", {{}, loader}}}; };
  EXPECT_EQ(problem(loading([&](StateReader& in) { in.tensor("w", {memory, DType::float16, {3, 2}}); })),
            "'w' in 'model' is float32 [2, 3] in the checkpoint, but float16 [3, 2] in the program");
  EXPECT_EQ(problem(loading([](StateReader& in) { in.real("n"); })),
            "'n' in 'model' is an integer in the checkpoint, but a real in the program");
  EXPECT_EQ(problem(loading([](StateReader& in) { in.bytes("two\nlines"); })),
            "the program loads 'two%0Alines' in 'model', which the checkpoint does not have");
  EXPECT_EQ(problem(loading([](StateReader&) {})),
            "the checkpoint has 'w' in 'model' (float32 [2, 3]) and 1 more, which the program does not load");
  EXPECT_EQ(problem({{"other", {}}}), "the program tracks 'other', which the checkpoint does not have");
  EXPECT_EQ(problem({}), "the checkpoint has 'model', which the program does not track");
  EXPECT_EQ(problem(loading({}), {0, 2}),
            "'n' in 'model' is per-rank state, and the rank count is 1 in the checkpoint, but 2 now");
  EXPECT_EQ(problem(loading([](StateReader& in) {
              for (const auto& name : in.names()) in.skip(name);
            })),
            "none");
}

TEST(State, RanksThatDisagreeOnReplicatedStateAreNamed) {
  const auto same = noise(100'000, 1);
  auto other = same;
  other.back() += 1;
  const auto tensor = [](const char* name, const std::vector<float>& values, std::int64_t size) -> Save {
    return [=, &values](StateWriter& out) { out.tensor(name, {values.data(), DType::float32, {size}}, replicated); };
  };
  const auto expect = [](const Save& first, const Save& second, const std::string& message) {
    EXPECT_THAT([&] { stage_ranks({first, first, second}); }, ThrowsMessage<RanksDisagree>(message));
  };
  const Save usual = tensor("w", same, 100'000);
  const std::string differs = "'w' in 'model' is saved as replicated, but differs between rank 0 and rank 2";
  expect(usual, tensor("w", other, 100'000), differs);
  expect([](StateWriter& out) { out.real("w", 1, replicated); }, [](StateWriter& out) { out.real("w", 2, replicated); },
         differs);
  expect(usual, tensor("w", same, 5), "'w' in 'model' is float32 [100000] on rank 0, but float32 [5] on rank 2");
  expect(usual, tensor("v", same, 5),
         "replicated value number 1 is 'w' in 'model' on rank 0, but 'v' in 'model' on rank 2");
  expect(usual, [](StateWriter&) {}, "replicated value number 1 is 'w' in 'model' on rank 0, but missing on rank 2");
}

TEST(State, AMistakeInSaveIsNamed) {
  const float x = 0;
  const auto expect = [](const Save& save, const char* message) {
    EXPECT_THAT([&] { stage_ranks({save}); }, ThrowsMessage<std::invalid_argument>(HasSubstr(message)));
  };
  expect([](StateWriter& out) { out.integer("", 1, replicated); }, "needs a name");
  expect([](StateWriter& out) { out.tensor("x", {nullptr, DType::float32, {1}}, replicated); }, "has no memory");
  expect([&](StateWriter& out) { out.tensor("x", {&x, DType::float32, {-1}}, replicated); }, "impossible shape");
  expect([&](StateWriter& out) { out.tensor("x", {&x, DType::float32, {1}, {1, 1}}, replicated); }, "one stride");
  expect(
      [](StateWriter& out) {
        out.integer("x", 1, replicated);
        out.real("x", 1, Scope::per_rank);
      },
      "'x' in 'model' is saved twice");
}

}  // namespace
}  // namespace supervise::checkpoint::testing
