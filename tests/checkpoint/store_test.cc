#include <sys/resource.h>

#include <atomic>
#include <cmath>
#include <fstream>
#include <thread>

#include "checkpoint/export/export.h"
#include "tests/checkpoint/disk_fixture.h"
#include "tests/checkpoint/sample.h"

namespace supervise::checkpoint::testing {
namespace {

class Storing : public EachRoute {
 protected:
  /// Commits one rank's state.
  Checkpoint save(const std::vector<Tracked>& tracked, SnapshotId id, std::int64_t step) {
    if (GetParam() == Route::whole) return commit_snapshot(store, *stage({tracked}, id, step));
    store.write_rank_payload(Capture({}, tracked), {id, step, 1});
    return store.commit({id, step, 1});
  }

  Model load_model(SnapshotId id) {
    Model model({.sharded_rows = size.sharded_rows}, 0);
    load(*store.open(id), {}, model.tracked());
    return model;
  }
};

INSTANTIATE_TEST_SUITE_P(, Storing, Storing::routes(), Storing::name);

TEST_P(Storing, MostCheckpointsAreIncrementalAndTwoAlwaysShareNoFile) {
  size = {.trained = 300'001};
  std::vector<int> full;
  for (int step = 1; step <= 10; ++step) {
    const std::uint64_t used = disk.used();
    const Checkpoint checkpoint = commit(store, step);
    EXPECT_EQ(checkpoint.stored_bytes, disk.used() - used);
    EXPECT_LT(checkpoint.stored_bytes, checkpoint.raw_bytes * (checkpoint.full ? 85 : 79) / 100);
    if (checkpoint.full) full.push_back(step);
    store.prune({.last = 1});
    EXPECT_TRUE(holds_model(*store.open(checkpoint.info.id), size));
    EXPECT_EQ(has_independent_pair(store), step > 1);
    EXPECT_LE(store.ids().size(), 4U);
  }
  EXPECT_THAT(full, ElementsAre(1, 2, 6, 10));
}

TEST_P(Storing, AFrozenBackboneIsWrittenTwiceInAll) {
  size = {.frozen = 400'000, .trained = 2000};
  train(1, 2);
  for (int step = 3; step <= 30; ++step) {
    const Checkpoint checkpoint = commit(store, step);
    store.prune({});
    EXPECT_LE(checkpoint.stored_bytes, 8 * size.trained + checkpoint.raw_bytes / 100) << step;
    EXPECT_LT(disk.used(), 2 * checkpoint.raw_bytes);
  }
  EXPECT_TRUE(holds_model(*store.open({1, 30}), size));
  EXPECT_TRUE(has_independent_pair(store));
}

TEST_P(Storing, AChainStaysBoundedWhenEachStepChangesAnotherPart) {
  std::vector<std::vector<float>> rows(40, noise(200, 0));
  const auto save_rows = [&](StateWriter& out) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      out.tensor(std::to_string(i), {rows[i].data(), DType::float32, {200}}, Scope::replicated);
    }
  };
  for (std::int64_t step = 1; step < 40; ++step) {
    rows[static_cast<std::size_t>(step)] = noise(200, static_cast<std::uint64_t>(step));
    EXPECT_LE(save({{"rows", {save_rows, {}}}}, {1, step}, step).files.size(), 9U);
    store.prune({});
    ASSERT_THAT(store.verify(), IsEmpty());
  }
  EXPECT_LT(disk.files().size(), 40U);
}

TEST_P(Storing, StateMayGrowAndRanksMayChangeBetweenCheckpoints) {
  for (int step = 1; step <= 8; ++step) {
    size.trained += step % 2 == 0 ? 500 : 0;
    const Checkpoint checkpoint = commit_model(store, size, step, 1 + step % 3, GetParam());
    EXPECT_TRUE(holds_model(*store.open(checkpoint.info.id), size));
  }
}

TEST_P(Storing, RetentionKeepsTheLastFewEveryKthAndTheNamedSteps) {
  size.frozen = 0;
  for (std::int64_t step = 3; step <= 54; step += 3) train(step, step, {.last = 2, .every = 20, .steps = {12}});
  // 6, 18 and 42 are the bases of 12, 21 and 51.
  EXPECT_THAT(steps_in(store), ElementsAre(6, 12, 18, 21, 42, 51, 54));
  EXPECT_THAT(store.verify(), IsEmpty());
}

TEST_P(Storing, TheSameStepAgainIsFreeIfNothingChangedAndOtherwiseSupersedes) {
  Model model(size, 5);
  for (std::int64_t step = 3; step <= 5; ++step) save(Model(size, step).tracked(), {1, step}, step);
  const auto files = disk.files();
  EXPECT_EQ(save(model.tracked(), {1, 6}, 5).info.id, (SnapshotId{1, 5}));
  EXPECT_EQ(disk.files(), files);

  model.weights[0] = 7;
  EXPECT_EQ(save(model.tracked(), {1, 7}, 5).info.id, (SnapshotId{1, 7}));
  store.prune({.last = 3, .steps = {5}});
  EXPECT_THAT(steps_in(store), ElementsAre(3, 4, 5));
  EXPECT_EQ(load_model(store.ids().back()), model);
}

TEST_P(Storing, ADamagedCheckpointOfTheSameStepIsNotReturnedForANewSnapshot) {
  Model model(size, 1);
  disk.contents("/run/" + save(model.tracked(), {1, 1}, 1).files.front()).back() ^= 1;
  EXPECT_EQ(save(model.tracked(), {1, 2}, 1).info.id, (SnapshotId{1, 2}));
}

TEST_P(Storing, AfterARollbackTheSameStepsHoldTheNewValues) {
  for (std::int64_t step = 1; step <= 5; ++step) save(Model(size, step).tracked(), {1, step}, step);
  store.abandon_after({1, 2});
  EXPECT_THROW((void)store.open({1, 3}), Gone);
  EXPECT_THROW(save(Model(size, 3).tracked(), {1, 3}, 3), std::logic_error);
  for (std::int64_t step = 3; step <= 5; ++step) {
    save(Model(size, 100 + step).tracked(), {2, step}, step);
    store.prune({});
    EXPECT_EQ(load_model({2, step}), Model(size, 100 + step));
  }
  EXPECT_THAT(steps_in(store), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_EQ(disk.files().size(), 10U);
}

TEST_P(Storing, ACheckpointIsNeverOverwrittenWithOtherValues) {
  save(Model(size, 1).tracked(), {1, 1}, 1);
  const auto files = disk.files();
  save(Model(size, 2).tracked(), {1, 1}, 1);
  EXPECT_EQ(disk.files(), files);
  EXPECT_EQ(load_model({1, 1}), Model(size, 1));
}

TEST_P(Storing, OnlyTheSecondStepPublishesAndAWholeSnapshotHasOneDataFile) {
  const SnapshotInfo info{{1, 1}, 1, ranks};
  EXPECT_THROW(store.commit(info), Missing);
  write_model(store, size, info, GetParam());
  EXPECT_THAT(store.ids(), IsEmpty());
  disk.restart(Loss::everything);
  Store("/run", disk).commit(info);
  const std::string id = "/run/checkpoints/000001-000001";
  if (GetParam() == Route::whole) {
    EXPECT_THAT(disk.files(), ElementsAre(id + ".h5", id + ".manifest"));
  } else {
    EXPECT_THAT(disk.files(), ElementsAre(id + ".manifest", id + ".rank0.h5", id + ".rank1.h5"));
  }
}

TEST_P(Storing, WeightsThatAreNotFiniteAreNeverCommitted) {
  Model model({.trained = 400'000}, 1);
  model.weights.back() = NAN;
  EXPECT_THAT([&] { save(model.tracked(), {1, 1}, 1); }, ThrowsMessage<NotFinite>(HasSubstr("'weights' in 'model'")));
  EXPECT_THAT(disk.files(), IsEmpty());
}

TEST_P(Storing, StateWithNoValuesIsACheckpointToo) {
  for (std::int64_t step = 0; step < 4; ++step) {
    save({}, {1, step}, step);
    load(*store.open({1, step}), {}, {});
  }
  EXPECT_THAT(steps_in(store), ElementsAre(0, 1, 2, 3));
}

TEST(WholeSnapshots, ADuplicateIsCommittedEvenOnAFullDisk) {
  FaultyFileSystem disk;
  Store store("/run", disk);
  commit_model(store, {}, 1);
  disk.set_capacity(disk.used());
  EXPECT_EQ(commit_snapshot(store, *stage({Model({}, 1).tracked()}, {1, 2}, 1)).info.id, (SnapshotId{1, 1}));
}

TEST(WholeSnapshots, OneThatWasNeverPublishedMakesRoomForTheNext) {
  FaultyFileSystem disk;
  Store store("/run", disk);
  write_model(store, {}, {{1, 1}, 1, 1}, Route::whole);
  disk.set_capacity(disk.used() * 3 / 2);
  commit_model(store, {}, 2);
  EXPECT_THAT(steps_in(store), ElementsAre(2));
}

TEST(Shares, AreNotCommittedUntilEveryRankHasWrittenAndAllAgree) {
  FaultyFileSystem disk;
  Store store("/run", disk);
  const SnapshotInfo info{{1, 2}, 2, 2};
  commit_model(store, {}, 1);
  const auto files = disk.files();
  store.write_rank_payload(Capture({0, 2}, Model({}, 2).tracked()), info);
  store.prune({});
  EXPECT_THAT([&] { store.commit(info); }, ThrowsMessage<Damaged>(HasSubstr("rank1.share is missing")));
  store.write_rank_payload(Capture({1, 2}, Model({}, 3).tracked()), info);
  EXPECT_THROW(store.commit(info), RanksDisagree);
  EXPECT_THAT(steps_in(store), ElementsAre(1));
  store.discard_unfinished();
  EXPECT_EQ(disk.files(), files);
}

TEST(Shares, AreWrittenAtTheSameTime) {
  const TemporaryFolder run;
  const ModelSize size{.frozen = 200'000, .trained = 300'000};
  for (std::int64_t step = 1; step <= 3; ++step) {
    const SnapshotInfo info{{1, step}, step, 3};
    std::vector<std::thread> ranks(3);
    for (int rank = 0; auto& thread : ranks) {
      thread = std::thread([&, rank] {
        Store(run.path()).write_rank_payload(Capture({rank, 3}, Model(size, step, rank).tracked()), info);
      });
      ++rank;
    }
    for (auto& thread : ranks) thread.join();
    EXPECT_EQ(Store(run.path()).commit(info).full, step < 3);
    EXPECT_TRUE(holds_model(*Store(run.path()).open(info.id), size));
  }
}

TEST(RealDisk, ReadersRacingRetentionSeeWholeCheckpointsOrNone) {
  const TemporaryFolder run;
  Store store(run.path());
  std::atomic<int> exports = 0;
  std::atomic<bool> done = false;
  commit_model(store, {}, 1);
  std::thread writer([&] {
    for (std::int64_t step = 2; step < 40 || (exports < 20 && !done); ++step) {
      commit_model(store, {}, step);
      store.prune({.last = 1});
    }
    done = true;
  });
  while (!done) {
    EXPECT_THAT(store.verify(), IsEmpty());
    try {
      const auto oldest = store.open(store.ids().front());
      export_snapshot(*oldest, run.path() / "out.h5");
      EXPECT_TRUE(holds_model(*oldest, {}));
      ++exports;
    } catch (const Gone&) {
      continue;
    }
  }
  writer.join();
}

TEST(RealDisk, APinnedCheckpointOutlivesItsFiles) {
  const TemporaryFolder run;
  Store store(run.path() / "run");
  for (std::int64_t step = 1; step <= 3; ++step) commit_model(store, {}, step);
  const auto snapshot = store.open({1, 3});
  snapshot->pin_files();
  std::filesystem::remove_all(run.path() / "run");
  EXPECT_TRUE(holds_model(*snapshot, {}));
  EXPECT_THAT([&] { export_snapshot(*snapshot, run.path() / "out.pt"); },
              ThrowsMessage<std::invalid_argument>(HasSubstr(".safetensors")));
}

TEST(RealDisk, FilesArePrivateAndProgressEndsAtTheTotalOnTheCallingThread) {
  const TemporaryFolder run;
  std::pair<std::uint64_t, std::uint64_t> last;
  const auto caller = std::this_thread::get_id();
  const auto snapshot = stage({Model({.trained = 1'000'000}, 1).tracked()}, {1, 1}, 1);
  Store store(run.path());
  const Checkpoint checkpoint = commit_snapshot(store, *snapshot, [&](std::uint64_t done, std::uint64_t total) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_GE(done, last.first);
    last = {done, total};
  });
  EXPECT_EQ(last, std::pair(checkpoint.raw_bytes, checkpoint.raw_bytes));
  for (const auto& entry : std::filesystem::recursive_directory_iterator(run.path())) {
    EXPECT_EQ(entry.status().permissions() & ~std::filesystem::perms::owner_all, std::filesystem::perms::none);
  }
}

TEST(RealDisk, AFileSizeLimitIsAnErrorRatherThanASignal) {
  const TemporaryFolder run;
  const auto snapshot = stage({Model({.trained = 100'000}, 1).tracked()}, {1, 1}, 1);
  Store store(run.path());
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight{100'000, before.rlim_max};
  ::setrlimit(RLIMIT_FSIZE, &tight);
  const auto names_the_limit = ThrowsMessage<std::system_error>(HasSubstr("ulimit -f"));
  const bool commit_refused = ::testing::Value([&] { commit_snapshot(store, *snapshot); }, names_the_limit);
  const bool slot_refused = ::testing::Value([] { const Slot slot(1 << 20); }, names_the_limit);
  ::setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(commit_refused);
  EXPECT_TRUE(slot_refused);
  EXPECT_TRUE(commit_snapshot(store, *snapshot).full);
}

TEST(RealDisk, AFileInTheFoldersPlaceIsAnErrorRatherThanAnEmptyRun) {
  const TemporaryFolder run;
  std::ofstream(run.path() / "checkpoints") << "text";
  EXPECT_THAT([&] { (void)Store(run.path()).ids(); }, ThrowsMessage<std::system_error>(HasSubstr("checkpoints")));
}

TEST(Fixture, TheFirstReleasesCheckpointsStillLoad) {
  const Store store("tests/fixtures/checkpoints-v1");
  EXPECT_THAT(store.verify(), IsEmpty());
  EXPECT_THAT(steps_in(store), ElementsAre(1, 2, 3, 4));
  for (const SnapshotId id : store.ids()) {
    const auto snapshot = store.open(id);
    for (int rank = 0; rank < 2; ++rank) EXPECT_TRUE(Sample(id.sequence, rank).is_in(*snapshot));
  }
}

}  // namespace
}  // namespace supervise::checkpoint::testing
