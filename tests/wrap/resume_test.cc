#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "supervisor/agent/wrap/resume/integrity.h"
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
  EXPECT_HAS(launch.outlook, "add --knob resume=--resume-from");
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

TEST_F(Resuming, DoesNotWarnOfAnotherJobsFolder) {
  write("t.py", R"(torch.save(state, "saves/ckpt.pt"))");
  write("other-job/ckpt-500.pt", zip);
  start("python t.py", {.knobs = {"resume=--from"}});
  EXPECT_EQ(warnings(), "");
  write("saves/ckpt-10.pt", zip);
  start("python t.py", {.knobs = {"resume=--from"}});
  EXPECT_HAS(warnings(), "saves/ckpt-10.pt is from before this run");
}

TEST_F(Resuming, ARejectedCheckpointIsFitAgainOnceItIsWrittenAnew) {
  start("t", {.knobs = {"resume=env:FROM"}});
  write("saves/epoch1.pth", zip);
  write("saves/last.pth", zip);
  const auto newest = end_attempt().newest.value();
  request.saves.rejected.push_back(newest.path);
  restart();
  EXPECT_EQ(launch.environment.at("FROM"), root / "saves/epoch1.pth");
  write("saves/last.pth", zip_of("later"));
  const auto later = end_attempt().newest.value();
  EXPECT_EQ(later.path, "saves/last.pth");
  EXPECT_GT(later.order, newest.order);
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

TEST_F(Resuming, WhatATrainerPickedItselfAndCouldNotLoadIsOutOfItsSightForOneAttempt) {
  start("t --save_dir o --resume");
  for (const auto* name : {"o/step_1.pt", "o/step_2.pt"}) write(name, zip);
  write("o/step_3.pt", "PK");
  restart();
  EXPECT_TRUE(fs::exists("o/step_3.pt"));
  for (const int left : {2, 1}) {
    end_attempt();
    request.saves.rejected.push_back(launch.point.value().suspect.value());
    restart();
    EXPECT_EQ(launch.resumes_from.value().step, left);
    EXPECT_FALSE(fs::exists(fmt::format("o/step_{}.pt", left + 1)));
  }
  write("o/step_2.pt", zip_of("again"));
  end_attempt();
  EXPECT_EQ(read("o/step_3.pt"), "PK");
  EXPECT_EQ(read("o/step_2.pt"), zip_of("again"));
  EXPECT_EQ(read("o/.set-aside/before-attempt-4-run-1/step_2.pt"), zip);
}

TEST_F(Resuming, ATrainerThatIsToldAWordDoesNotSeeAnotherRunsHigherCheckpoint) {
  write("o/step_900.pt", zip);
  start("t --save_dir o", {.knobs = {"resume=--go-on,switch"}});
  EXPECT_EQ(restart(), "t --save_dir o");
  write("o/step_1.pt", zip);
  EXPECT_EQ(restart(), "t --save_dir o --go-on");
  EXPECT_FALSE(fs::exists("o/step_900.pt"));
  end_attempt();
  EXPECT_TRUE(fs::exists("o/step_900.pt"));
  EXPECT_FALSE(fs::exists("o/.set-aside"));
}

TEST_F(Resuming, ASwitchIsGivenNoPath) {
  write("t.py", R"(parser.add_argument("--go-on", action="store_true"))");
  start("python t.py", {.knobs = {"resume=--go-on,from=o/*.bin"}});
  EXPECT_EQ(restart(), "python t.py");
  write("o/a.bin", "x");
  EXPECT_EQ(restart(), "python t.py --go-on");
}

TEST_F(Resuming, AFixedWordIsGivenOnlyWhereThereMayBeACheckpoint) {
  start("t --init_from=scratch", {.knobs = {"resume=--init_from,on=resume"}});
  EXPECT_EQ(restart(), "t --init_from=scratch");
  request.has_run_long = true;
  EXPECT_EQ(restart(), "t --init_from=resume") << "it may have saved where we do not look";
  request.has_run_long = false;
  write("out/ckpt.pt", zip);
  EXPECT_EQ(restart(), "t --init_from=resume");
}

TEST_F(Resuming, WithNoKnobOnlyAHigherNumberIsProgress) {
  start("t --output_dir o");
  write("o/last.pt", zip);
  EXPECT_FALSE(wrapped->newest_checkpoint(request));
  write("o/step-7.pt", zip);
  EXPECT_TRUE(end_attempt().saves.value().progress);
  EXPECT_EQ(restart(), "t --output_dir o");
  EXPECT_FALSE(launch.resumes_from);
  fs::remove("o/step-7.pt");
  write("o/step-6.pt", zip_of("other"));
  EXPECT_FALSE(end_attempt().saves.value().progress);
}

TEST_F(Resuming, SavingTheSameAgainIsNoProgress) {
  for (const std::string name : {"o/ckpt_3.pt", "o/last.pt"}) {
    fs::remove_all("o");
    start("t --output_dir o", {.knobs = {"resume=--from"}});
    for (const bool progress : {true, false, false}) {
      write(name, zip);
      EXPECT_EQ(end_attempt().saves.value().progress.has_value(), progress) << name;
      restart();
    }
    write(name, zip_of("other"));
    EXPECT_EQ(end_attempt().saves.value().progress.has_value(), name == "o/last.pt");
  }
}

TEST_F(Resuming, FindsTheNewestCompleteCheckpointInEachLayout) {
  // The files are written in order, and a torn one ends with an exclamation mark.
  for (const auto& [files, wanted] : std::map<std::string, std::string>{
           {"model_1.pt model_2.pt last.pt!", "model_2.pt"},
           {"predictor_epoch_1.pt predictor_epoch_2.pt", "predictor_epoch_2.pt"},
           {"checkpoint_with_optimizer.pt", "checkpoint_with_optimizer.pt"},
           {"ckpt_5.pt ckpt_5_optim.pt", "ckpt_5.pt"},
           {"ckpt_100.pt model_100.pt ckpt_200.pt model_200.pt", "ckpt_200.pt"},
           {"checkpoint_init.pt model_200.pt", "model_200.pt"},
           {"checkpoint_0.pt model_100.pt model_200.pt", "model_200.pt"},
           {"model_100.pt samples/100/a.png model_200.pt samples/200/a.png step_200/a.png", "model_200.pt"},
           {"42/ckpt_1.pt 42/ckpt_2.pt", "42/ckpt_2.pt"},
           {"100/model.pt 100/optimizer.pt 200/model.pt 200/optimizer.pt", "200"},
           {"ckpt_100.pt ckpt_200.pt eval/results_epoch_2.pkl cache/step_9.pt", "ckpt_200.pt"},
           {"stage1/step_5000.pt stage2/step_100.pt stage2/step_200.pt", "stage2/step_200.pt"},
           {"epoch_1_of_9/model.pt epoch_2_of_9/model.pt", "epoch_2_of_9/model.pt"},
           {"ckpt_9_rank0.pt ckpt_9_rank1.pt ckpt_10_rank0.pt ckpt_10_rank1.pt!", "ckpt_9_rank0.pt"},
           {"ckpt_9_rank0.pt ckpt_9_rank1.pt ckpt_10_rank0.pt", "ckpt_9_rank0.pt"},
           {"step-1/__0_0.distcp step-1/.metadata step-2/__0_0.distcp step-2/__1_0.distcp", "step-1"},
           {"a/b/c/d/e/f/g/2026-01-01/checkpoints/epoch_000.ckpt",
            "a/b/c/d/e/f/g/2026-01-01/checkpoints/epoch_000.ckpt"}}) {
    fs::remove_all("o");
    start("t --output_dir o", {.knobs = {"resume=--from"}});
    for (const std::string& file : policies::split(files, ' '))
      write("o/" + file.substr(0, file.find('!')), file.ends_with('!') ? zip.substr(0, 20) : zip);
    EXPECT_EQ(restart(), "t --output_dir o --from o/" + wanted) << files;
  }
}

TEST_F(Resuming, ManyImagesHideNoCheckpoint) {
  start("t --output_dir o", {.knobs = {"resume=--from"}});
  write("o/sample.png", "");
  for (int i = 0; i < 12'000; ++i) fs::create_hard_link("o/sample.png", fmt::format("o/sample_{}.png", i));
  for (int step = 0; step < 10; ++step) write(fmt::format("o/ckpt_{}.pt", step), zip);
  EXPECT_EQ(end_attempt().saves.value().checkpoints.size(), 10U);
  EXPECT_HAS(restart(), "--from o/ckpt_9.pt");
}

TEST_F(Resuming, ACheckpointIsNotRewrittenByATouchOrAnAddedFile) {
  write("o/ckpt_900.pt", zip);
  write("o/step_900/model.pt", zip);
  write("o/step_800/model.pt", zip);
  write("o/step_800/optimizer.pt", zip);
  start("t --output_dir o", {.knobs = {"resume=--from"}});
  write("o/step_900/eval.json", "{}");
  write("o/step_800/model.pt", zip_of("ours"));
  ASSERT_EQ(::utimensat(AT_FDCWD, "o/ckpt_900.pt", nullptr, 0), 0);
  EXPECT_EQ(restart(), "t --output_dir o");
  EXPECT_HAS(warnings(), "o/step_800: this run did not write its optimizer.pt");
  write("o/step_900/model.pt", zip);
  EXPECT_HAS(restart(), "--from o/step_900");
}

TEST_F(Resuming, WhatAnotherRunWritesBetweenAttemptsIsNotTaken) {
  start("t --output_dir o", {.knobs = {"resume=--from"}});
  write("o/step_1/model.pt", zip);
  write("o/step_2/model.pt", zip);
  end_attempt();
  write("o/step_1/scores.json", "{}");
  write("o/step_2/model.pt", zip_of("theirs"));
  write("o/step_3/model.pt", zip);
  EXPECT_HAS(restart(), "--from o/step_1");
  EXPECT_HAS(restart(), "--from o/step_1");
}

TEST_F(Resuming, TheGivenCheckpointsNeighboursAreNotOursWhereAnOutputFolderIsNamed) {
  write("zoo/ckpt_5.pt", zip);
  start("t --output_dir o --resume zoo/ckpt_5.pt");
  write("zoo/ckpt_900.pt", zip);
  EXPECT_EQ(restart(), "t --output_dir o --resume zoo/ckpt_5.pt");
  EXPECT_EQ(launch.point.value().from, ResumePoint::From::given);
}

TEST_F(Resuming, InASweepTheRunsNameSettlesWhichFolderIsOurs) {
  fs::create_directories("runs/A");
  start("t --name A", {.knobs = {"resume=--from"}});
  write("runs/B/ckpt_7.pt", zip);
  EXPECT_EQ(restart(), "t --name A");
  write("runs/A/ckpt_2.pt", zip);
  write("runs/B/ckpt_8.pt", zip);
  EXPECT_EQ(restart(), "t --name A --from runs/A/ckpt_2.pt");
}

TEST_F(Resuming, TwoTrainingsAtOnceAreAmbiguousUntilTheKnobThatIsShownIsGiven) {
  for (const auto& [ours, theirs, knob] : std::vector<std::array<std::string, 3>>{
           {"o/seed1/ckpt_2.pt", "o/seed2/ckpt_8.pt", "resume=--from,from=o/seed1"},
           {"o/vit_epoch_2.pt", "o/resnet_epoch_8.pt", "resume=--from,from=o/vit_epoch_[0-9]*.pt"}}) {
    fs::remove_all("o");
    start("t --out o", {.knobs = {"resume=--from"}});
    write(ours, zip);
    write(theirs, zip);
    end_attempt();
    EXPECT_HAS(error_of([&] { restart(); }), knob);
    wrapped.emplace(policies::split("t --out o", ' '), Options{.knobs = {knob}});
    EXPECT_EQ(restart(), "t --out o --from " + ours);
  }
}

TEST_F(Resuming, ANewFolderAtEachStartIsOneTraining) {
  start("t", {.knobs = {"resume=--from"}});
  for (const std::string file : {"outputs/01-01/10-00/last.ckpt", "outputs/01-01/10-07/last.ckpt"}) {
    write(file, zip_of(file));
    EXPECT_EQ(restart(), "t --from " + file);
  }
}

TEST_F(Resuming, AnOutputFolderMayBeALinkToAnotherDisk) {
  for (const char* folder : {"scratch", "project"}) fs::create_directory(folder);
  fs::current_path("project");
  fs::create_directory_symlink("../scratch", "checkpoints");
  start("t", {.knobs = {"resume=--from"}});
  write("checkpoints/last.pt", zip);
  EXPECT_EQ(restart(), "t --from project/checkpoints/last.pt");
}

TEST_F(Resuming, ADownloadDoesNotStandInForATornCheckpoint) {
  start("t", {.knobs = {"resume=--from"}});
  write("yolov8n.pt", zip);
  write("runs/train/weights/last.pt", "PK");
  EXPECT_EQ(restart(), "t");
}

TEST_F(Resuming, AConfigFileNamesThePlace) {
  write("c.yaml", "output_dir: mine\n");
  start("t --config c.yaml", {.knobs = {"resume=--from"}});
  write("mine/ckpt_1.pt", zip);
  write("theirs/ckpt_2.pt", zip);
  EXPECT_EQ(restart(), "t --config c.yaml --from mine/ckpt_1.pt");
}

TEST_F(Resuming, AnOverwriteOptionIsNotRepeatedOnAResume) {
  start("t --out o --overwrite --overwrite_cache", {.knobs = {"resume=--from"}});
  EXPECT_EQ(restart(), "t --out o --overwrite --overwrite_cache");
  write("o/ckpt_1.pt", zip);
  EXPECT_EQ(restart(), "t --out o --overwrite_cache --from o/ckpt_1.pt");
}

TEST_F(Resuming, APresetsPromiseIsNotRepeatedOnceResultsCanChange) {
  start("fairseq-train data", {.ranks = 2});
  write("checkpoints/checkpoint_last.pt", zip);
  restart();
  EXPECT_EQ(launch.point.value().fidelity, "same samples");
  request.changes_results = true;
  restart();
  EXPECT_LACKS(launch.resume, "same samples");
  request.changes_results = false;
  request.ranks = 1;
  restart();
  EXPECT_LACKS(launch.resume, "same samples");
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
      EXPECT_EQ(find_damage(name, {}, 1, {}).has_value(), size < bytes.size()) << name << " at " << size;
    }
  }
}

TEST_F(Resuming, ALargeVocabularyIsCheckedAndAHugeFileIsNotRead) {
  std::string text = R"({"vocab": {"first": 0)";
  for (int word = 0; word < 150'000; ++word) text += fmt::format(R"(, "word{}": {})", word * 7919LL % 1'000'003, word);
  write("tokenizer.json", text + "}}");
  EXPECT_FALSE(find_damage("tokenizer.json", {}, 1, {}));
  write("tokenizer.json", text + "}");
  EXPECT_TRUE(find_damage("tokenizer.json", {}, 1, {}));

  fs::resize_file("tokenizer.json", std::uint64_t{1} << 36);
  EXPECT_TRUE(find_damage("tokenizer.json", {}, 1, {}));
  write("a.safetensors", std::string("\0\0\0\0\10\0\0\0{", 9));
  fs::resize_file("a.safetensors", std::uint64_t{1} << 36);
  EXPECT_TRUE(find_damage("a.safetensors", {}, 1, {}));
}

TEST_F(Resuming, AnUnknownFormatIsTornIfMuchShorterThanTheOneBefore) {
  start("t", {.knobs = {"resume=--from"}});
  write("ckpt_1.bin", std::string(8000, 'x'));
  write("ckpt_2.bin", std::string(3000, 'x'));
  EXPECT_EQ(restart(), "t --from ckpt_1.bin");
}

}  // namespace
}  // namespace supervise::supervisor
