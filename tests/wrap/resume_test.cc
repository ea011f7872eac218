#include "supervisor/wrap/resume/integrity.h"
#include "tests/wrap/scratch.h"

namespace supervise::supervisor {
namespace {

using Resuming = Scratch;

TEST_F(Resuming, TakesTheNewestCompleteCheckpointAndLeavesTornOnes) {
  EXPECT_EQ(start("t --out-dir o", {.knobs = {"resume=--from"}}), "t --out-dir o");
  EXPECT_EQ(restart(), "t --out-dir o");
  EXPECT_FALSE(launch.resumes_from);
  write("o/step_100.pt", zip);
  write("o/step_90.pt", zip);
  write("o/step_110.pt", zip.substr(0, 20));
  write("o/step_120.pt.tmp", zip);
  write("o/best.pt", zip);
  EXPECT_EQ(restart(), "t --out-dir o --from o/step_100.pt");
  EXPECT_EQ(launch.resumes_from->step, 100);
  EXPECT_HAS(warnings(), "passing over o/step_110.pt: it is cut short");
  EXPECT_TRUE(fs::exists("o/step_110.pt"));
}

TEST_F(Resuming, NeverTakesWhatLiesInARunDirectory) {
  start("t", {.knobs = {"resume=--from"}});
  write("saves/ckpt_1.pt", zip);
  for (const std::string run : {"runs/other/", "./"}) {
    for (const char* file : {"events.jsonl", "owners/a", "attempts/1/rank-0.log"}) write(run + file, "text");
  }
  EXPECT_EQ(restart(), "t --from saves/ckpt_1.pt");
}

TEST_F(Resuming, SaysAtTheStartIfARestartCouldNotResume) {
  write("t.py", R"(parser.add_argument("--resume-from"))");
  start("python t.py");
  EXPECT_HAS(warnings(), "unless you add --knob resume=--resume-from");
  start("python t.py", {.knobs = {"resume=--resum"}});
  EXPECT_HAS(warnings(), "--resum, which the script does not seem to declare");
  start("python t.py", {.knobs = {"resume=--resume-from,from=saves"}});
  EXPECT_EQ(warnings(), "");
  restart();
  EXPECT_HAS(launch.resume, "FROM THE START: no complete checkpoint of this run is in saves");
}

TEST_F(Resuming, NeverTakesAnEarlierRunsCheckpoint) {
  write("o/ckpt-500.pt", zip);
  write("o/ckpt-10.pt", zip);
  start("t", {.knobs = {"resume=--from,from=o"}});
  EXPECT_HAS(warnings(), "o/ckpt-500.pt is from before this run");
  EXPECT_EQ(restart(), "t");
  write("o/ckpt-10.pt", zip);
  EXPECT_EQ(restart(), "t --from o/ckpt-10.pt");
}

TEST_F(Resuming, ARejectedCheckpointIsFitAgainOnceItIsWrittenAnew) {
  start("t", {.knobs = {"resume=env:FROM"}});
  write("saves/epoch1.pth", zip);
  write("saves/last.pth", zip);
  const auto newest = wrapped->newest_checkpoint(request).value();
  request.rejected.push_back(newest.path);
  restart();
  EXPECT_EQ(launch.environment.at("FROM"), root / "saves/epoch1.pth");
  write("saves/last.pth", zip);
  EXPECT_GT(wrapped->newest_checkpoint(request).value().order, newest.order);
}

TEST_F(Resuming, AnOptionThatNamesACheckpointMovesOnToNewerOnes) {
  write("o/epoch_3.pt", zip);
  start("t --resume=o/epoch_3.pt");
  EXPECT_EQ(restart(), "t --resume=o/epoch_3.pt");
  EXPECT_HAS(launch.resume, "from o/epoch_3.pt again");
  write("o/epoch_4.pt", zip);
  EXPECT_EQ(restart(), "t --resume=o/epoch_4.pt");
}

TEST_F(Resuming, ATrainerThatResumesByItselfIsOnlyWatched) {
  for (const std::string command : {"t --save_dir a --resume", "t --save_dir a --resume auto", "t --resume a"}) {
    start(command);
    write("a/last.ckpt", zip);
    EXPECT_EQ(restart(), command);
    EXPECT_EQ(launch.resumes_from.value().path, "a/last.ckpt");
  }
}

TEST_F(Resuming, WhatATrainerPickedItselfAndCouldNotLoadIsMovedOutOfItsSight) {
  start("t --save_dir o --resume");
  for (const auto* name : {"o/step_1.pt", "o/step_2.pt"}) write(name, zip);
  write("o/step_3.pt", "PK");
  restart();
  EXPECT_TRUE(fs::exists("o/step_3.pt"));
  request.load_failed = true;
  for (const int left : {2, 1}) {
    request.rejected.push_back(launch.resumes_from.value().path);
    restart();
    EXPECT_EQ(launch.resumes_from.value().step, left);
    EXPECT_FALSE(fs::exists(fmt::format("o/step_{}.pt", left + 1)));
  }
  EXPECT_EQ(read("o/.set-aside/before-attempt-3/step_3.pt"), "PK");
}

TEST_F(Resuming, ASwitchIsGivenNoPath) {
  write("t.py", R"(parser.add_argument("--go-on", action="store_true"))");
  start("python t.py", {.knobs = {"resume=--go-on,from=o/*.bin"}});
  EXPECT_EQ(restart(), "python t.py");
  write("o/a.bin", "x");
  EXPECT_EQ(restart(), "python t.py --go-on");
  start("t", {.knobs = {"resume=--from,on=latest"}});
  EXPECT_EQ(restart(), "t --from latest");
}

TEST_F(Resuming, WithNoKnobOnlyAHigherNumberIsProgress) {
  start("t --output_dir o");
  write("o/last.pt", zip);
  EXPECT_FALSE(wrapped->newest_checkpoint(request));
  write("o/step-7.pt", zip);
  EXPECT_EQ(wrapped->newest_checkpoint(request).value().order, 7);
  EXPECT_EQ(restart(), "t --output_dir o");
  EXPECT_FALSE(launch.resumes_from);
}

TEST_F(Resuming, AnOutputFileIsNoCheckpoint) {
  start("t --out result1.txt --save state.dat", {.knobs = {"resume=--from"}});
  write("result1.txt", "1");
  EXPECT_FALSE(wrapped->newest_checkpoint(request));
  write("state.dat", "1");
  EXPECT_HAS(restart(), "--from state.dat");
}

TEST_F(Resuming, AFolderIsCompleteByItsNeedsOrByTheOneBefore) {
  for (const auto* knob : {"resume=--from", "resume=--from,from=o/step_*,needs=DONE"}) {
    start("t", {.knobs = {knob}});
    for (const auto* file : {"o/step_1/model.pt", "o/step_1/DONE", "o/step_2/model.pt"}) write(file, zip);
    EXPECT_EQ(restart(), "t --from o/step_1");
    EXPECT_HAS(warnings(), "o/step_2: it has no DONE");
  }
}

TEST_F(Resuming, EveryCutOfAKnownFormatIsATear) {
  const std::string header = R"({"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}})";
  std::string hdf5 = std::string("\x89HDF\r\n\x1a\n\2") + std::string(91, '\0');
  hdf5[28] = 100;
  for (const auto& [name, bytes] : std::map<std::string, std::string>{
           {"a.pt", zip},
           {"a.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header + "data"},
           {"a.json", R"({"step": 1, "loss": NaN})"},
           {"a.pkl", "\x80\x04\x95 state."},
           {"a.h5", hdf5}}) {
    for (std::size_t size = 0; size <= bytes.size(); ++size) {
      write(name, bytes.substr(0, size));
      EXPECT_EQ(find_tear(name, {}, 1, {}).has_value(), size < bytes.size()) << name << " at " << size;
    }
  }
}

TEST_F(Resuming, AnUnknownFormatIsTornIfMuchShorterThanTheOneBefore) {
  start("t", {.knobs = {"resume=--from"}});
  write("ckpt_1.bin", std::string(8000, 'x'));
  write("ckpt_2.bin", std::string(3000, 'x'));
  EXPECT_EQ(restart(), "t --from ckpt_1.bin");
}

}  // namespace
}  // namespace supervise::supervisor
