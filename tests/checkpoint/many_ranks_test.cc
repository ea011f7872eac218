// What one rank of a large job uses of its node: threads and open files.
#include <set>

#include "checkpoint/io/cores.h"
#include "checkpoint/store/chunk_reader.h"
#include "tests/checkpoint/disk_fixture.h"

namespace supervise::checkpoint::testing {
namespace {

namespace fs = std::filesystem;

/// Thread ids are not reused at once, so a thread that is still exiting is never taken for a new one.
std::set<fs::path> live_threads() { return {fs::directory_iterator("/proc/self/task"), {}}; }

class ManyRanks : public ::testing::Test {
 protected:
  static constexpr int ranks = 3 * ChunkReader::max_open_files;
  static constexpr SnapshotInfo info{{1, 1}, 1, ranks};

  /// Each rank's file holds its own number, and one of the replicated tensors if there are any.
  void commit(int replicated) {
    for (int rank = 0; rank < ranks; ++rank) {
      const auto save = [&](StateWriter& out) {
        out.integer("rank", rank, Scope::per_rank);
        for (int i = 0; i < replicated; ++i) {
          out.tensor(std::to_string(i), {&numbers[static_cast<std::size_t>(i)], DType::float32, {1}},
                     Scope::replicated);
        }
      };
      store.write_rank_payload(Capture({rank, ranks}, {{"state", {save, {}}}}), info);
    }
    store.commit(info);
  }

  void expect_loads(Snapshot& snapshot, int rank) const {
    const auto read = [&](StateReader& in) {
      EXPECT_EQ(in.integer("rank"), rank);
      for (std::size_t i = 0; in.has(std::to_string(i)); ++i) {
        float number = 0;
        in.tensor(std::to_string(i), {&number, DType::float32, {1}});
        EXPECT_EQ(number, numbers[i]);
      }
    };
    load(snapshot, {rank, ranks}, {{"state", {{}, read}}});
  }

  [[nodiscard]] fs::path file_of(int rank) const { return run.path() / names::shown(names::data(info.id, rank, true)); }

  static std::size_t open_files() {
    std::size_t count = 0;
    for (const auto& fd : fs::directory_iterator("/proc/self/fd")) {
      if (fs::read_symlink(fd).extension() == ".h5") ++count;
    }
    return count;
  }

  /// Returns whether `work` had started a thread by any of the times that it called the function that it is given.
  static bool starts_threads(const std::function<void(const std::function<void()>&)>& work) {
    const auto before = live_threads();
    bool started = false;
    work([&] { started |= !std::ranges::includes(before, live_threads()); });
    return started;
  }

  const std::vector<float> numbers = noise(ranks, 1);
  const TemporaryFolder run;
  Store store{run.path()};
};

TEST_F(ManyRanks, ARankOpensOnlyTheFilesThatItReads) {
  commit(0);
  fs::remove(file_of(3));
  fs::resize_file(file_of(4), 10);
  const auto snapshot = store.open(info.id);
  expect_loads(*snapshot, 7);
  EXPECT_EQ(open_files(), 1U);
  EXPECT_THAT([&] { expect_loads(*snapshot, 3); }, ThrowsMessage<Missing>(HasSubstr("rank3.h5 is missing")));
  EXPECT_THAT([&] { expect_loads(*snapshot, 4); }, ThrowsMessage<Damaged>(HasSubstr("rank4.h5 has 10 bytes")));
  EXPECT_THROW(snapshot->pin_files(), Missing);
  EXPECT_EQ(store.verify().size(), 2U);
}

TEST_F(ManyRanks, FewFilesStayOpenUnlessTheyArePinned) {
  commit(ranks);
  const auto snapshot = store.open(info.id);
  expect_loads(*snapshot, 7);
  EXPECT_EQ(open_files(), ChunkReader::max_open_files);

  const auto too_late = store.open(info.id);
  snapshot->pin_files();
  fs::remove_all(run.path() / "checkpoints");
  expect_loads(*snapshot, 8);
  EXPECT_THROW(too_late->pin_files(), Gone);
}

TEST_F(ManyRanks, ThreadsAreDividedByTheRanksOfTheNodeAlone) {
  if (allowed_cores() == 1) GTEST_SKIP() << "one core never gets a second thread";
  const std::vector<float> weights = noise(1 << 22, 1);
  std::vector<float> loaded(weights.size());
  const auto save = [&](StateWriter& out) {
    out.tensor("weights", {weights.data(), DType::float32, {std::ssize(weights)}}, Scope::replicated);
  };
  const std::vector<Tracked> tracked{{"state", {save, {}}}};
  const auto staged = stage({tracked}, {1, 1}, 1);
  // Only the progress of encoding counts. The file is hashed afterwards, with the progress at its total.
  const auto write = [&](const RankPayload& payload, const std::function<void()>& look) {
    const TemporaryFolder empty;
    Store(empty.path()).write_rank_payload(payload, info, [&](std::uint64_t done, std::uint64_t total) {
      if (done < total) look();
    });
  };

  for (const int local_ranks : {1, ranks}) {
    SCOPED_TRACE(std::to_string(local_ranks) + " ranks on the node");
    const Place place{0, ranks, local_ranks};
    const Capture capture(place, tracked);
    EXPECT_EQ(starts_threads([&](const auto& look) { write(capture, look); }), local_ranks == 1);

    const auto load_weights = [&](const auto& look) {
      const auto read = [&](StateReader& in) {
        in.tensor("weights", {loaded.data(), DType::float32, {std::ssize(loaded)}});
        look();
      };
      load(*staged, place, {{"state", {{}, read}}});
    };
    EXPECT_EQ(starts_threads(load_weights), local_ranks == 1);

    // The writer process takes the slots in turn, so it has the cores to itself.
    Slot slot(capture.slot_bytes());
    slot.fill(capture, info);
    EXPECT_TRUE(
        starts_threads([&](const auto& look) { write(*open_rank_payload(Descriptor(::dup(slot.fd())), info), look); }));
  }
}

}  // namespace
}  // namespace supervise::checkpoint::testing
