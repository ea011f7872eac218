// Files that were flipped, cut, deleted or swapped after their commit.
#include <functional>

#include "checkpoint/codec/hash.h"
#include "tests/checkpoint/disk_fixture.h"

namespace supervise::checkpoint::testing {
namespace {

class Harm : public EachRoute {
 protected:
  /// Verify names the file, every checkpoint loads right or not at all, and the run goes on and heals.
  void expect_survival(FaultyFileSystem& harmed, const std::string& file, std::size_t min_sound) const {
    Store victim("/run", harmed);
    EXPECT_THAT(victim.verify(), ::testing::Contains(::testing::Field(&Damage::file, file.substr(5))));
    EXPECT_GE(count_sound(victim), min_sound);
    for (std::int64_t step = 7; step <= 12; ++step) {
      const Checkpoint checkpoint = commit(victim, step);
      victim.prune({.last = 1});
      ASSERT_THAT(checkpoint.files, ::testing::Not(::testing::Contains(file.substr(5))));
      ASSERT_TRUE(holds_model(*victim.open(checkpoint.info.id), size));
    }
    EXPECT_TRUE(has_independent_pair(victim));
  }

  std::size_t count_sound(const Store& victim) const {
    std::size_t sound = 0;
    for (const SnapshotId id : victim.ids()) {
      try {
        EXPECT_TRUE(holds_model(*victim.open(id), size));
        ++sound;
      } catch (const Damaged& error) {
        EXPECT_THAT(error.what(), HasSubstr("checkpoints/"));
      }
    }
    return sound;
  }

  void harm_each_file(const std::function<void(FaultyFileSystem&, const std::string&)>& harm) {
    train(1, 6);
    for (const auto& file : disk.files()) {
      SCOPED_TRACE(file);
      FaultyFileSystem harmed = disk;
      harm(harmed, file);
      expect_survival(harmed, file, 1);
    }
  }

  /// Changes a manifest as a later version would, with a checksum that holds.
  void rewrite(const std::string& file, const std::function<void(std::string&)>& edit) {
    std::string& bytes = disk.contents(file);
    bytes.resize(bytes.size() - sizeof(Hash));
    edit(bytes);
    for (const std::byte byte : hash_of(std::as_bytes(std::span(bytes)))) bytes += static_cast<char>(byte);
  }

  const std::string second_manifest = "/run/checkpoints/000001-000002.manifest";
};

INSTANTIATE_TEST_SUITE_P(, Harm, Harm::routes(), Harm::name);

TEST_P(Harm, AFlippedBitNeverCostsTheRun) {
  harm_each_file([](auto& harmed, const auto& file) { harmed.contents(file)[harmed.contents(file).size() / 2] ^= 4; });
}

TEST_P(Harm, AFileCutShortNeverCostsTheRun) {
  harm_each_file([](auto& harmed, const auto& file) { harmed.contents(file).pop_back(); });
}

TEST_P(Harm, AnEmptiedFileNeverCostsTheRun) {
  harm_each_file([](auto& harmed, const auto& file) { harmed.contents(file).clear(); });
}

TEST_P(Harm, ADeletedFileNeverCostsTheRun) {
  harm_each_file([](auto& harmed, const auto& file) { harmed.remove(file); });
}

TEST_P(Harm, SwappedFilesAreFoundAndNeverLoadWrongValues) {
  train(1, 6);
  const auto files = disk.files();
  for (std::size_t a = 0; a < files.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      SCOPED_TRACE(files[a] + " and " + files[b]);
      FaultyFileSystem harmed = disk;
      std::swap(harmed.contents(files[a]), harmed.contents(files[b]));
      const Store victim("/run", harmed);
      EXPECT_FALSE(victim.verify().empty());
      count_sound(victim);
    }
  }
}

TEST_P(Harm, EveryByteOfEveryFileIsChecked) {
  size = {.frozen = 150, .trained = 150};
  train(1, 3);
  for (const auto& file : store.describe({1, 3}).files) {
    for (char& byte : disk.contents("/run/" + file)) {
      byte ^= 0x10;
      ASSERT_EQ(store.verify().size(), 1U) << file;
      ASSERT_GE(count_sound(store), 1U) << file;
      byte ^= 0x10;
    }
  }
}

TEST_P(Harm, DataThatHasLostEveryManifestIsDamagedRatherThanAbsent) {
  train(1, 2);
  for (const auto& file : disk.files()) {
    if (file.ends_with(".manifest")) disk.remove(file);
  }
  store.discard_unfinished();
  store.prune({});
  EXPECT_EQ(store.ids().size(), 2U);
  EXPECT_THAT([&] { (void)store.open({1, 2}); }, ThrowsMessage<Damaged>(HasSubstr("manifest is missing")));
  store.abandon_after({1, 1});
  EXPECT_EQ(store.ids().size(), 1U);
}

TEST_P(Harm, RetentionDoesNotCountADamagedCheckpointAsOneOfTheTwo) {
  size.frozen = 0;
  train(1, 6, {.last = 6});
  ASSERT_TRUE(store.describe({1, 6}).full);
  disk.contents("/run/" + store.describe({1, 6}).files.front()).back() ^= 1;
  store.prune({.last = 1});
  EXPECT_THAT(steps_in(store), ElementsAre(1, 2, 5, 6));
}

TEST_P(Harm, RetentionDeletesNothingWhenNothingIsSound) {
  train(1, 5, {.last = 5});
  for (const auto& file : disk.files()) {
    if (file.ends_with(".h5")) disk.contents(file).back() ^= 1;
  }
  const auto files = disk.files();
  store.prune({.last = 1});
  EXPECT_EQ(disk.files(), files);
}

TEST_P(Harm, ALaterVersionsCheckpointIsRefusedAndKept) {
  train(1, 3);
  const FaultyFileSystem before = disk;
  rewrite(second_manifest, [](std::string& bytes) { bytes[8] = 2; });
  EXPECT_THAT([&] { (void)store.open({1, 2}); }, ThrowsMessage<Unsupported>(HasSubstr("format version 2")));
  disk = before;
  rewrite(second_manifest, [](std::string& bytes) { bytes.replace(9, 1, "\1\6future"); });
  EXPECT_THAT([&] { (void)store.describe({1, 2}); }, ThrowsMessage<Unsupported>(HasSubstr("feature 'future'")));
  disk.open("/run/checkpoints/notes.txt", Access::create);
  disk.open("/run/checkpoints/000001-000003.unknown", Access::create);

  auto kept = disk.files();
  std::erase_if(kept,
                [](const std::string& file) { return file.find("000003.") != file.npos && !file.ends_with("n"); });
  train(4, 14, {.last = 1});
  EXPECT_THAT(disk.files(), ::testing::IsSupersetOf(kept));
}

TEST_P(Harm, ALaterVersionsOptionalAdditionsAreIgnored) {
  train(1, 2);
  rewrite(second_manifest, [](std::string& bytes) { bytes += "more"; });
  EXPECT_TRUE(holds_model(*store.open({1, 2}), size));
}

TEST_P(Harm, AManifestCannotNameAFileOutsideTheFolder) {
  train(1, 2);
  rewrite(second_manifest,
          [](std::string& bytes) { bytes.replace(bytes.find("000001-000002."), 13, "../../outside"); });
  EXPECT_THAT([&] { (void)store.open({1, 2}); }, ThrowsMessage<Damaged>(HasSubstr("not a checkpoint's")));
}

}  // namespace
}  // namespace supervise::checkpoint::testing
