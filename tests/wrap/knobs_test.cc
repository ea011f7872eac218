#include "supervisor/agent/wrap/dry_run.h"
#include "supervisor/agent/wrap/files/document.h"
#include "tests/wrap/scratch.h"

namespace supervise::supervisor {
namespace {

class Knobs : public Scratch {
 protected:
  std::string edited(const std::string& name, const std::string& text, const std::string& key) {
    write(name, text);
    Document document(name);
    document.set(key, "4");
    return document.text();
  }
};

TEST_F(Knobs, AreRecognisedWithNoFlagsAndNothingIsAdded) {
  EXPECT_EQ(start("t --batch-size 8 --grad_accum=2 data.workers=4 --lr 3"),
            "t --batch-size 8 --grad_accum=2 data.workers=4 --lr 3");
  EXPECT_EQ(remedy(Role::batch), "t --batch-size 4 --grad_accum=4 data.workers=4 --lr 3");
  start("env BATCH_SIZE=8 python -m t --eval_batch_size 6");
  EXPECT_EQ(remedy(Role::batch), "env BATCH_SIZE=4 python -m t --eval_batch_size 6");
}

TEST_F(Knobs, AShortOptionMeansWhatTheScriptSays) {
  write("a.py", R"(p.add_argument("-b", "--beam", type=int); p.add_argument('-j', '--workers'))");
  start("python a.py -b 8 -j4");
  EXPECT_EQ(remedy(Role::batch), "python a.py -b 8 -j4");
  EXPECT_EQ(remedy(Role::loader_workers), "python a.py -b 8 -j2");
  start("./train -b 8");
  EXPECT_EQ(remedy(Role::batch), "./train -b 4");
}

TEST_F(Knobs, ABatchBesideAMicroBatchIsTheGlobalOne) {
  start("t --batch_size 120 --micro_batch_size 15");
  EXPECT_EQ(remedy(Role::batch), "t --batch_size 120 --micro_batch_size 5");
}

TEST_F(Knobs, ALaunchersRanksAreCutWithTheGlobalBatchKept) {
  start("torchrun --nproc-per-node=4 t.py --bs 2 --accum 1 --world_size 4");
  EXPECT_EQ(remedy(Role::ranks), "torchrun --nproc-per-node=2 t.py --bs 2 --accum 2 --world_size 2");
  for (const std::string command : {"torchrun --nnodes 2 --nproc_per_node 4 t.py", "mpirun -np 4 t --world-size 4",
                                    "torchrun --nproc_per_node 4 t.py --tensor-parallel-size 2"}) {
    start(command);
    EXPECT_EQ(remedy(Role::ranks), command);
  }
}

TEST_F(Knobs, AnOptionThatRepeatsOurRanksFollowsThem) {
  start("t --world-size 4", {.ranks = 4});
  EXPECT_TRUE(wrapped->knobs().empty());
  request.ranks = 2;
  EXPECT_EQ(restart(), "t --world-size 2");
}

TEST_F(Knobs, OptionsThatNeedWorkersGoWithTheLastWorker) {
  start("t --workers 1 --prefetch_factor 4 --persistent-workers --x");
  EXPECT_EQ(remedy(Role::loader_workers), "t --workers 0 --x");
}

TEST_F(Knobs, TheUserCanBindAbsentFlagsSwitchesAndVariables) {
  EXPECT_EQ(start("t --n 6", {.knobs = {"batch=--n,floor=2", "accumulation=env:STEPS", "cap=--spans,first=200",
                                        "cap=m.pairs,first=9", "local-eval=--local"}}),
            "t --n 6");
  EXPECT_EQ(remedy(Role::batch), "t --n 3");
  EXPECT_EQ(launch.environment.at("STEPS"), "2");
  EXPECT_EQ(remedy(Role::cap), "t --n 3 --spans 200 m.pairs=9");
  EXPECT_EQ(remedy(Role::local_eval), "t --n 3 --spans 200 m.pairs=9 --local");
}

TEST_F(Knobs, OneThatCannotBeBoundIsRefusedWithAHint) {
  write("c.yaml", "train:\n  batch_size: 8\n");
  const auto refusal = [&](const std::string& command, const std::string& knob) {
    return error_of([&] { start(command, {.knobs = {knob}}); });
  };
  EXPECT_HAS(refusal("t --samples 8", "batch=--sampels"), "did you mean '--samples'?");
  EXPECT_HAS(refusal("t --n many", "batch=--n"), "not a whole number");
  EXPECT_HAS(refusal("t c.yaml", "batch=c.yaml:train.batchsize"), "did you mean 'train.batch_size'?");
  EXPECT_HAS(refusal("t", "batch=c.yaml:train.batch_size"), "does not name c.yaml");
  EXPECT_HAS(error_of([&] { start("t", {.preset = "megatorn"}); }), "did you mean 'megatron'?");
}

TEST_F(Knobs, AConfigFileIsCopiedAmongLinksToItsNeighbours) {
  const std::string text = "base: ../base.yaml\ntrain:\n  bs: 8  # per rank\n  lr: 1e-3\n";
  write("conf/exp/a.yaml", text);
  write("conf/exp/vocab.txt", "words");
  write("conf/base.yaml", "workers: 2\n");
  start("t --config=./conf/exp/a.yaml conf/base.yaml",
        {.knobs = {"batch=conf/exp/a.yaml:train.bs", "accumulation=--config:train.steps,value=1",
                   "loader-workers=conf/base.yaml:workers"}});
  remedy(Role::batch);
  remedy(Role::loader_workers);
  const fs::path copy = launch.command[1].substr(9);
  EXPECT_EQ(copy.filename(), "a.yaml");
  EXPECT_EQ(read(copy), "base: ../base.yaml\ntrain:\n  steps: 2\n  bs: 4  # per rank\n  lr: 1e-3\n");
  EXPECT_EQ(read(copy.parent_path() / "vocab.txt"), "words");
  EXPECT_EQ(read(copy.parent_path() / "../base.yaml"), "workers: 1\n");
  EXPECT_EQ(read("conf/exp/a.yaml"), text);
  EXPECT_EQ(read("conf/base.yaml"), "workers: 2\n");
}

TEST_F(Knobs, YamlIsEditedInPlace) {
  EXPECT_EQ(edited("a.yml", "\xEF\xBB\xBFé: 'no'\r\na: \"8\"\r\n", "a"), "é: 'no'\r\na: 4\r\n");
  EXPECT_EQ(edited("a.yml", "a: {b: 8, c: 1}", "a.b"), "a: {b: 4, c: 1}");
  EXPECT_EQ(edited("a.yml", "a: {c: 1}", "a.b.d"), "a: {b: {d: 4}, c: 1}");
  EXPECT_EQ(edited("a.yml", "a: # unset\nb: 1", "a"), "a: 4 # unset\nb: 1");
  EXPECT_EQ(edited("a.yml", "a: &n 8\n", "a"), "a: &n 4\n");
  EXPECT_EQ(edited("a.yml", "a: &n 8\nb: *n\n", "b"), "a: &n 8\nb: 4\n");
  EXPECT_EQ(edited("a.yml", "a: &m\n  n: 8\nb:\n  <<: *m\n", "b.n"), "a: &m\n  n: 8\nb:\n  n: 4\n  <<: *m\n");
  EXPECT_EQ(edited("a.yml", "a:\n- x: 1\n- x: 8\n", "a.1.x"), "a:\n- x: 1\n- x: 4\n");
  EXPECT_EQ(edited("a.yml", "a.b: 8\n", "a.b"), "a.b: 4\n");
}

TEST_F(Knobs, JsonAndTomlKeepTheirOtherValues) {
  EXPECT_EQ(edited("a.json", R"({"z": Infinity, "a": {"b": 8}, "s": "NaN", "f": 1.0})", "a.b"),
            R"({"z": Infinity, "a": {"b": 4}, "s": "NaN", "f": 1.0})");
  EXPECT_EQ(edited("a.toml", "# note\n[a]\nc = {s = 'é', b = 1_000} # x\n", "a.c.b"),
            "# note\n[a]\nc = {s = 'é', b = 4} # x\n");
  EXPECT_EQ(edited("a.toml", "b = 16", "b"), "b = 4");
  EXPECT_HAS(edited("a.cfg", "[a]\nc = 1\n", "a.b"), "b = 4");
  EXPECT_HAS(error_of([&] { edited("a.yaml", "a: [1\nb: }", "a"); }), "cannot read a.yaml");
}

TEST_F(Knobs, EveryAttemptIsOneWandbRun) {
  start("t");
  const auto first = launch.environment;
  restart();
  EXPECT_EQ(launch.environment, first);
  EXPECT_EQ(first, (std::map<std::string, std::string>{{"WANDB_RESUME", "allow"}, {"WANDB_RUN_ID", "run-1"}}));
  start("env WANDB_RUN_ID=mine t");
  EXPECT_FALSE(launch.environment.contains("WANDB_RUN_ID"));
}

TEST_F(Knobs, ADryRunShowsEachRemedyAndWritesNothing) {
  write("c.json", R"({"spans": null})");
  const std::string text = describe_dry_run({"t", "--bs", "8", "--accum", "1", "c.json", "a b"},
                                            {.ranks = 2, .knobs = {"cap=c.json:spans,first=200", "resume=--from"}});
  EXPECT_HAS(text, "$ t --bs 4 --accum 2 c.json 'a b'\n");
  EXPECT_HAS(text, "spans = 200 in a copy of c.json");
  EXPECT_HAS(text, "ranks: 2 -> 1");
  EXPECT_HAS(text, "--from is given the newest complete checkpoint");
  EXPECT_EQ(std::distance(fs::directory_iterator("."), {}), 1);
}

}  // namespace
}  // namespace supervise::supervisor
