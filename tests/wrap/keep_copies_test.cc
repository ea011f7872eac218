#include <set>

#include "tests/wrap/scratch.h"

namespace supervise::supervisor {
namespace {

class KeptCopies : public Scratch {
 protected:
  /// The content of every file in the run directory.
  [[nodiscard]] std::multiset<std::string> kept() const {
    std::multiset<std::string> contents;
    std::error_code ignored;
    for (const auto& entry : fs::recursive_directory_iterator(request.run_dir, ignored)) {
      if (entry.is_regular_file()) contents.insert(read(entry.path()));
    }
    return contents;
  }
};

TEST_F(KeptCopies, TheNewestCheckpointIsKeptWithItsOtherFilesEvenIfNothingNamesItsFolder) {
  write("old/last.pt", zip_of("someone else's"));
  std::this_thread::sleep_until(std::chrono::file_clock::to_sys(last_write) + std::chrono::milliseconds(20));
  start("t");
  for (const char* name : {"model_1.pt", "model_2.pt", "optimizer.pt", "best.pt"})
    write(fs::path("o") / name, zip_of(name));
  write("o/model_3.pt", "PK");
  restart();
  EXPECT_EQ(kept(), (std::multiset{zip_of("model_2.pt"), zip_of("optimizer.pt"), zip_of("best.pt")}));
  ASSERT_EQ(launch.kept.size(), 3U);
  EXPECT_EQ(launch.kept[0].original.path, "o/model_2.pt");
  write("o/model_2.pt", "overwritten in place");
  EXPECT_EQ(read(request.run_dir / launch.kept[0].path), zip_of("model_2.pt"));
}

TEST_F(KeptCopies, OnlyAHigherStepReplacesACopy) {
  write("c.yaml", "output_dir: o\n");
  start("t sft --config c.yaml");
  for (const auto& [saved, best] : {std::pair{20, 20}, {10, 20}, {20, 20}, {30, 30}}) {
    fs::remove_all("o");
    write(fmt::format("o/checkpoint-{}/model.pt", saved), zip_of(std::to_string(saved)));
    restart();
    EXPECT_EQ(kept(), std::multiset{zip_of(std::to_string(best))}) << saved;
  }
}

TEST_F(KeptCopies, AJournalCannotHaveAFileOutsideTheRunDirectoryDeleted) {
  start("t --out o");
  write("o/model_1.pt", zip_of("1"));
  restart();
  write("mine/kept/x/model_1.pt", "the user's own");
  request.saves.kept.at(0).path = "../mine/kept/x/model_1.pt";
  write("o/model_2.pt", zip_of("2"));
  restart();
  EXPECT_EQ(launch.kept.at(0).original.path, "o/model_2.pt");
  EXPECT_EQ(read("mine/kept/x/model_1.pt"), "the user's own");
}

TEST_F(KeptCopies, OfAFileWithNoStepTheFirstCopyAndOneOtherStay) {
  start("t --out o");
  for (int attempt = 1; attempt <= 6; ++attempt) {
    write("o/last.pt", zip_of(std::to_string(attempt)));
    restart();
    EXPECT_TRUE(kept().contains(zip_of("1")));
    EXPECT_EQ(kept().size(), std::min(attempt, 2));
  }
}

TEST_F(KeptCopies, WeightsThatCannotBeResumedFromAreKeptToo) {
  start("t --output_dir o", {.preset = "hf"});
  write("o/checkpoint-4/pytorch_model.bin", zip);
  restart();
  EXPECT_EQ(launch.point.value().from, ResumePoint::From::zero);
  EXPECT_EQ(kept(), std::multiset{zip});
}

TEST_F(KeptCopies, AResumeAndALinkedTrainerNeedNone) {
  start("t --out o", {.knobs = {"resume=--from"}});
  write("o/last.pt", zip);
  restart();
  EXPECT_TRUE(kept().empty());
  start("t --out o");
  write("o/last.pt", zip);
  request.linked = true;
  restart();
  EXPECT_TRUE(kept().empty());
}

TEST_F(KeptCopies, ThereIsNoRestartFromZeroWithoutTheCopy) {
  start("t --out o");
  write("o/last.pt", zip);
  write(request.run_dir / "attempts", "in the way");
  EXPECT_HAS(error_of([&] { restart(); }), "could overwrite o/last.pt");
}

}  // namespace
}  // namespace supervise::supervisor
