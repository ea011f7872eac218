// Crashes and errors at every call to the disk.
#include <cerrno>
#include <set>

#include "checkpoint/export/export.h"
#include "tests/checkpoint/disk_fixture.h"

namespace supervise::checkpoint::testing {
namespace {

class Faults : public EachRoute {
 protected:
  static constexpr std::int64_t steps = 7;  // Full and incremental checkpoints, a change of chain, and deletions.
  const Retention retention{.last = 1};

  /// Commits and prunes, and returns the newest step that was acknowledged.
  std::int64_t try_step(FaultyFileSystem& faulty, std::int64_t step, int error) const {
    Store victim("/run", faulty);
    std::int64_t acknowledged = step - 1;
    try {
      const Checkpoint saved = commit(victim, step);
      acknowledged = step;
      victim.prune(retention, {}, saved.just_read);
    } catch (const std::system_error& thrown) {
      EXPECT_EQ(thrown.code().value(), error);
    }
    return acknowledged;
  }

  void expect_intact(const Store& survivor, std::int64_t acknowledged) const {
    ASSERT_THAT(survivor.verify(), IsEmpty());
    const auto ids = survivor.ids();
    ASSERT_GE(ids.empty() ? 0 : ids.back().sequence, acknowledged);
    for (const SnapshotId id : ids) ASSERT_TRUE(holds_model(*survivor.open_for_one_rank(id), size));
    ASSERT_TRUE(acknowledged < 2 || has_independent_pair(survivor));
  }

  /// The run goes on, and what the fault left behind is cleared away.
  void expect_recovery(FaultyFileSystem& faulty, std::int64_t step) const {
    Store survivor("/run", faulty);
    commit(survivor, step);
    survivor.prune(retention);
    ASSERT_TRUE(holds_model(*survivor.open({1, step}), size));
    expect_no_leftovers(faulty);
  }

  static void expect_no_leftovers(FaultyFileSystem& faulty) {
    const Store survivor("/run", faulty);
    std::set<std::string> needed;
    for (const SnapshotId id : survivor.ids()) {
      for (const auto& file : survivor.describe(id).files) needed.insert("/run/" + file);
    }
    auto files = faulty.files();
    std::erase_if(files, [](const std::string& file) { return file.ends_with(".retired"); });
    ASSERT_THAT(files, ::testing::ElementsAreArray(needed));
  }

  /// Calls `trial` with a copy of the disk and each call's number, until its fault no longer strikes.
  template <typename Trial>
  void at_every_call(Trial trial) {
    std::size_t call = 0;
    for (bool struck = true; struck && !HasFailure(); ++call) {
      SCOPED_TRACE("call " + std::to_string(call));
      FaultyFileSystem faulty = disk;
      struck = trial(faulty, call);
    }
    EXPECT_TRUE(call > 3 || HasFailure());
  }
};

INSTANTIATE_TEST_SUITE_P(, Faults, Faults::routes(), Faults::name);

TEST_P(Faults, WhatWasAcknowledgedSurvivesACrashAtAnyCall) {
  for (std::int64_t step = 1; step <= steps; ++step) {
    SCOPED_TRACE("step " + std::to_string(step));
    at_every_call([&](FaultyFileSystem& faulty, std::size_t call) {
      faulty.crash_at(call);
      const std::int64_t acknowledged = try_step(faulty, step, EIO);
      for (const Loss loss : all_losses) {
        FaultyFileSystem after = faulty;
        after.restart(loss, static_cast<unsigned>(call));
        expect_intact(Store("/run", after), acknowledged);
        expect_recovery(after, step + 1);
      }
      return faulty.struck();
    });
    train(step, step, retention);
  }
}

TEST_P(Faults, AnErrorAtAnyCallLosesNothingAndTheSameSnapshotCanBeCommittedAgain) {
  for (std::int64_t step = 1; step <= steps; ++step) {
    for (const int error : {ENOSPC, EDQUOT, EIO, ESTALE}) {
      SCOPED_TRACE("step " + std::to_string(step) + ", errno " + std::to_string(error));
      at_every_call([&](FaultyFileSystem& faulty, std::size_t call) {
        faulty.fail_at(call, error);
        const std::int64_t acknowledged = try_step(faulty, step, error);
        const bool struck = faulty.struck();
        faulty.restart(Loss::nothing);
        FaultyFileSystem after_power_cut = faulty;
        after_power_cut.restart(Loss::everything);
        expect_intact(Store("/run", after_power_cut), acknowledged);
        expect_recovery(faulty, step);
        faulty.restart(Loss::everything);
        expect_intact(Store("/run", faulty), step);
        return struck;
      });
    }
    train(step, step, retention);
  }
}

TEST_P(Faults, ANewWriterCanRepeatTheStepInWhichTheLastWasKilled) {
  // The snapshot {1, 4} is a duplicate of {1, 3}.
  for (const auto& [sequence, at_step] : {std::pair{1, 1}, {2, 2}, {3, 3}, {4, 3}}) {
    SCOPED_TRACE("snapshot " + std::to_string(sequence));
    const SnapshotInfo info{{1, sequence}, at_step, ranks};
    const auto do_step = [&](FaultyFileSystem& on, int number) {
      Store writer("/run", on);
      if (number == 1) return write_model(writer, size, info, GetParam());
      EXPECT_EQ(writer.commit(info).info.id, (SnapshotId{1, info.step}));
    };
    // After both steps, they are interrupted once more, now that the snapshot is committed.
    for (const int number : {1, 2, 1, 2}) {
      SCOPED_TRACE("step " + std::to_string(number) + " of the commit");
      for (std::size_t call = 0; !HasFailure(); ++call) {
        SCOPED_TRACE("call " + std::to_string(call));
        FaultyFileSystem faulty = disk;
        faulty.crash_at(call);
        try {
          do_step(faulty, number);
        } catch (const std::system_error&) {
          EXPECT_TRUE(faulty.struck());
        }
        const bool struck = faulty.struck();
        faulty.restart(Loss::nothing);
        for (int again = number; again <= 2; ++again) do_step(faulty, again);
        expect_no_leftovers(faulty);
        faulty.restart(Loss::everything);
        expect_intact(Store("/run", faulty), info.step);
        if (!struck) break;
      }
      do_step(disk, number);
    }
  }
}

TEST_P(Faults, AKilledWritersCheckpointDisplacesNoOtherUntilItIsDurable) {
  train(1, 3, retention);
  at_every_call([&](FaultyFileSystem& faulty, std::size_t call) {
    faulty.crash_at(call);
    const std::int64_t acknowledged = try_step(faulty, 4, EIO);
    const bool struck = faulty.struck();
    faulty.restart(Loss::nothing);
    Store successor("/run", faulty);
    successor.discard_unfinished();
    successor.prune(retention);
    for (unsigned seed = 0; seed < 4; ++seed) {
      FaultyFileSystem after = faulty;
      after.restart(Loss::some, seed);
      expect_intact(Store("/run", after), acknowledged);
    }
    return struck;
  });
}

TEST_P(Faults, AbandonedCheckpointsNeverComeBack) {
  train(1, 5, {.last = 5});
  at_every_call([&](FaultyFileSystem& faulty, std::size_t call) {
    Store victim("/run", faulty);
    faulty.crash_at(call);
    try {
      victim.abandon_after({1, 2});
    } catch (const std::system_error&) {
      EXPECT_TRUE(faulty.struck());
    }
    const bool struck = faulty.struck();
    faulty.restart(struck ? Loss::some : Loss::everything, static_cast<unsigned>(call));
    expect_intact(victim, 2);
    if (struck) victim.abandon_after({1, 2});
    EXPECT_THAT(steps_in(victim), ElementsAre(1, 2));
    return struck;
  });
}

TEST_P(Faults, AReadErrorIsNeverTakenForDamageOrAbsence) {
  train(1, 3);
  for (const int error : {EIO, ESTALE}) {
    at_every_call([&](FaultyFileSystem& faulty, std::size_t call) {
      const Store reader("/run", faulty);
      faulty.fail_at(call, error);
      try {
        EXPECT_TRUE(holds_model(*reader.open(reader.ids().at(2)), size));
        EXPECT_THAT(reader.verify(), IsEmpty());
        EXPECT_FALSE(faulty.struck());
      } catch (const std::system_error& thrown) {
        EXPECT_EQ(thrown.code().value(), error);
      }
      return faulty.struck();
    });
  }
}

TEST_P(Faults, AFullDiskKeepsTwoCheckpointsAndSavingResumesWhenThereIsRoom) {
  train(1, 3, retention);
  const auto files = disk.files();
  disk.set_capacity(disk.used() + 1000);
  for (std::int64_t step = 4; step <= 6; ++step) {
    EXPECT_THAT([&] { commit(store, step); }, ThrowsMessage<std::system_error>(HasSubstr("No space left")));
    store.prune(retention);
    EXPECT_EQ(disk.files(), files);
  }
  expect_intact(store, 3);
  disk.set_capacity(1 << 20);
  expect_recovery(disk, 7);
}

TEST_P(Faults, AnExportIsWholeOrLeavesTheOldFile) {
  train(1, 3);
  for (const std::string out : {"/out.h5", "/out.safetensors"}) {
    export_snapshot(*store.open({1, 3}), out, {}, disk);
    const std::string fresh = disk.contents(out);
    export_snapshot(*store.open({1, 2}), out, {}, disk);
    const std::string old = disk.contents(out);
    ASSERT_NE(old, fresh);
    at_every_call([&](FaultyFileSystem& faulty, std::size_t call) {
      faulty.fail_at(call, ENOSPC);
      try {
        export_snapshot(*store.open({1, 3}), out, {}, faulty);
      } catch (const std::system_error&) {
        EXPECT_EQ(faulty.files(), disk.files());
      }
      const bool struck = faulty.struck();
      faulty.restart(struck ? Loss::data : Loss::everything);
      EXPECT_TRUE(faulty.contents(out) == fresh || (struck && faulty.contents(out) == old));
      return struck;
    });
  }
}

}  // namespace
}  // namespace supervise::checkpoint::testing
