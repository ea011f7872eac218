#include "supervisor/agent/wrap/files/document.h"
#include "tests/wrap/scratch.h"

namespace supervise::supervisor {
namespace {

class Presets : public Scratch {
 protected:
  void write_hf(const fs::path& folder, const std::string& last_log = R"({"loss": 1.5, "grad_norm": 2.0})") {
    for (const auto* name :
         {"pytorch_model.bin", "optimizer.pt", "scheduler.pt", "rng_state_0.pth", "rng_state_1.pth"}) {
      write(folder / name, zip);
    }
    write(folder / "trainer_state.json", R"({"train_batch_size": 8, "log_history": [)" + last_log + "]}");
  }
};

TEST_F(Presets, HfResumesFromAStandInThatHasTheNewBatch) {
  write("t", "HfArgumentParser");
  start("t --output_dir o --use_cpu --auto_find_batch_size", {.ranks = 2, .preset = "hf"});
  EXPECT_EQ(launch.environment.at("ACCELERATE_TORCH_DEVICE"), "cpu");
  write_hf("o/checkpoint-4");
  EXPECT_HAS(restart(), "--resume_from_checkpoint o/checkpoint-4");
  EXPECT_EQ(launch.resume, "from o/checkpoint-4 (same samples)");
  EXPECT_HAS(remedy(Role::batch), "--use_cpu --per_device_train_batch_size 4 --gradient_accumulation_steps 2 --resume");
  const fs::path stand_in = launch.command.back();
  EXPECT_EQ(Document(stand_in / "trainer_state.json").get("train_batch_size"), "4");
  EXPECT_EQ(read(stand_in / "optimizer.pt"), zip);
  EXPECT_EQ(Document("o/checkpoint-4/trainer_state.json").get("train_batch_size"), "8");
}

TEST_F(Presets, HfDoesNotPromiseTheSameSamplesOfAnotherSampler) {
  int step = 0;
  for (const auto* source : {"GRPOTrainer(a)", "def get_train_dataloader(self): pass"}) {
    write("t", std::string("HfArgumentParser\n") + source);
    start("t --output_dir o", {.ranks = 2, .preset = "hf"});
    write_hf(fmt::format("o/checkpoint-{}", ++step));
    restart();
    EXPECT_HAS(launch.resume, "data may be replayed");
  }
}

TEST_F(Presets, HfNeedsEveryPartOfACheckpoint) {
  start("t --output_dir o", {.ranks = 2, .preset = "hf"});
  write_hf("o/checkpoint-4");
  for (const auto* part :
       {"pytorch_model.bin", "optimizer.pt", "scheduler.pt", "rng_state_1.pth", "trainer_state.json"}) {
    write_hf("o/checkpoint-10");
    EXPECT_EQ(wrapped->newest_checkpoint(request).value().step, 10);
    fs::remove(fs::path("o/checkpoint-10") / part);
    EXPECT_EQ(wrapped->newest_checkpoint(request).value().step, 4) << part;
  }
  write_hf("o/checkpoint-10");
  write("o/checkpoint-10/checkpoint-is-incomplete.txt", "");
  EXPECT_EQ(wrapped->newest_checkpoint(request).value().step, 4);
}

TEST_F(Presets, HfAvoidsTheCheckpointFromWhichItWouldTrainPastMaxSteps) {
  const auto write_last = [this](const char* epoch) {
    write_hf("o/checkpoint-8");
    write("o/checkpoint-8/trainer_state.json",
          fmt::format(R"({{"global_step": 8, "max_steps": 8, "epoch": {}, "num_train_epochs": 2}})", epoch));
  };
  start("t --output_dir o", {.preset = "hf"});
  write_last("1.5");
  restart();
  EXPECT_EQ(launch.resume, "from o/checkpoint-8 (with one update too many)");
  EXPECT_HAS(warnings(), "is the only checkpoint");

  write_hf("o/checkpoint-4");
  restart();
  EXPECT_EQ(launch.resume, "from o/checkpoint-4 (same samples)");
  EXPECT_EQ(wrapped->newest_checkpoint(request).value().step, 8);

  write_last("2.0");
  restart();
  EXPECT_EQ(launch.resume, "from o/checkpoint-8 (same samples)");
}

TEST_F(Presets, HfNoticesANanThatTrainerHides) {
  start("t --output_dir o", {.preset = "hf"});
  write_hf("o/checkpoint-4");
  EXPECT_FALSE(wrapped->end_attempt(request, {}).hidden_failure);
  write_hf("o/checkpoint-8", R"({"loss": 0.0, "grad_norm": NaN})");
  EXPECT_HAS(wrapped->end_attempt(request, {}).hidden_failure.value().evidence, "grad_norm nan");
  EXPECT_EQ(wrapped->newest_checkpoint(request).value().step, 4);
}

TEST_F(Presets, HfWarnsOfRanksThatTrainAloneAndOfAScriptThatCannotResume) {
  write("t.py", "import transformers; HfArgumentParser(TrainingArguments); Trainer(args).train()");
  start("env CUDA_VISIBLE_DEVICES= python t.py", {.ranks = 2});
  EXPECT_EQ(wrapped->presets(), std::vector<std::string>{"hf"});
  EXPECT_HAS(warnings(), "each of the 2 ranks will train alone");
  EXPECT_HAS(warnings(), "never passes resume_from_checkpoint");
  start("python t.py", {.preset = "none"});
  EXPECT_TRUE(wrapped->knobs().empty());
}

TEST_F(Presets, HfEditsASoleJsonArgumentAndTheDeepSpeedFileThatItNames) {
  write("ds.json", R"({"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": "auto"})");
  write("a.json", R"({"output_dir": "o", "per_device_train_batch_size": 4, "deepspeed": "ds.json"})");
  start("t a.json", {.preset = "hf"});
  write_hf("o/checkpoint-4");
  remedy(Role::batch);
  ASSERT_EQ(launch.command.size(), 2U);
  const Document copy(launch.command[1]);
  EXPECT_EQ(copy.get("per_device_train_batch_size"), "2");
  EXPECT_EQ(copy.get("gradient_accumulation_steps"), "2");
  EXPECT_HAS(copy.get("resume_from_checkpoint").value(), "o/checkpoint-4");
  const Document deepspeed(copy.get("deepspeed").value());
  EXPECT_EQ(deepspeed.get("train_micro_batch_size_per_gpu"), "2");
  EXPECT_EQ(deepspeed.get("gradient_accumulation_steps"), "auto");
  EXPECT_FALSE(wrapped->allows_fewer_ranks());
}

TEST_F(Presets, AddNothingToAScriptThatParsesOtherFlags) {
  write("t.py", R"(p.add_argument("--bs"); p.parse_args())");
  start("python t.py --bs 8", {.preset = "hf"});
  EXPECT_EQ(remedy(Role::batch), "python t.py --bs 4");
}

TEST_F(Presets, HfHidesATornCheckpointFromAScriptThatPicksItsOwn) {
  write("t.py",
        "import transformers; "
        "Trainer(TrainingArguments(per_device_train_batch_size=a.bs)).train(resume_from_checkpoint=get_last_checkpoint("
        "a.out))");
  start("python t.py --bs 8 --out o");
  write_hf("o/checkpoint-4");
  write("o/checkpoint-8/pytorch_model.bin", zip);
  EXPECT_EQ(remedy(Role::batch), "python t.py --bs 4 --out o");
  EXPECT_EQ(launch.resumes_from.value().step, 4);
  EXPECT_TRUE(fs::exists("o/.set-aside/hidden-run-1/checkpoint-8/pytorch_model.bin"));
}

TEST_F(Presets, FollowAScriptsOwnFlagsIntoTheFramework) {
  write("t.py", R"(import lightning
p.add_argument("--pile-up", type=int, default=3); p.add_argument("--go-from"); a = p.parse_args()
Trainer(accumulate_grad_batches=a.pile_up).fit(model, ckpt_path=a.go_from))");
  start("python t.py --bs 8");
  write("lightning_logs/version_0/checkpoints/epoch=0-step=5.ckpt", zip);
  EXPECT_EQ(remedy(Role::batch),
            "python t.py --bs 4 --pile-up 6 --go-from lightning_logs/version_0/checkpoints/epoch=0-step=5.ckpt");
}

TEST_F(Presets, LightningReadsItsConfigAndPassesOverAStaleLastCheckpoint) {
  write("c.yaml",
        "trainer: {accumulate_grad_batches: 3, devices: 2, default_root_dir: logs}\nmodel: {batch_size: 8}\n");
  start("t fit --config c.yaml --ckpt_path last", {.ranks = 2, .preset = "lightning"});
  write("logs/config.yaml", "# lightning.pytorch==2.6.6\n");
  write("logs/checkpoints/last.ckpt", zip);
  write("logs/checkpoints/last-v1.ckpt", zip);
  request.ranks = 1;
  EXPECT_EQ(restart(), "t fit --config c.yaml --ckpt_path logs/checkpoints/last-v1.ckpt --trainer.devices 1");
  EXPECT_TRUE(fs::exists("logs/config.attempt-1.yaml"));
  EXPECT_HAS(remedy(Role::batch),
             "file://logs/checkpoints/last-v1.ckpt --model.batch_size 4 --trainer.accumulate_grad_batches 6");
}

TEST_F(Presets, LightningThatExitsWithZeroAfterSigtermWasPreempted) {
  start("t fit", {.preset = "lightning"});
  EXPECT_FALSE(wrapped->end_attempt(request, {.ranks = {{.output = "Epoch 9"}}}).hidden_failure);
  EXPECT_EQ(wrapped->end_attempt(request, {.ranks = {{.output = "[rank: 0] Received SIGTERM: 15"}}})
                .hidden_failure.value()
                .cause,
            Cause::preempted);
}

TEST_F(Presets, FairseqScalesItsListAndStopsResettingOnceItResumes) {
  const std::string tuning = " --restore-file base.pt --reset-optimizer --reset-dataloader";
  start("fairseq-train data --max-tokens 4096 --max-sentences 8 --update-freq 4,2" + tuning);
  EXPECT_EQ(remedy(Role::batch), "fairseq-train data --max-tokens 2048 --max-sentences 4 --update-freq 8,4" + tuning);
  write("checkpoints/checkpoint_last.pt", zip);
  EXPECT_EQ(remedy(Role::batch),
            "fairseq-train data --max-tokens 1024 --max-sentences 2 --update-freq 16,8 --restore-file "
            "checkpoints/checkpoint_last.pt");
  EXPECT_HAS(launch.resume, "data replayed");
  EXPECT_FALSE(policies::step(request.knobs, Role::batch))
      << "the tokens are at their floor, and the two move together";
  start("fairseq-hydra-train dataset.batch_size=8");
  EXPECT_EQ(remedy(Role::batch), "fairseq-hydra-train dataset.batch_size=4 optimization.update_freq=[2]");
}

TEST_F(Presets, DeepSpeedsThreeBatchKeysStayInAgreement) {
  const auto after_remedy = [&](const std::string& json) {
    write("ds.json", json);
    start("deepspeed --num_gpus 2 t.py --deepspeed --deepspeed_config ds.json");
    EXPECT_FALSE(policies::step(request.knobs, Role::ranks));
    remedy(Role::batch);
    const Document copy(launch.command.back());
    return fmt::format("{} {} {}", copy.get("train_batch_size").value_or("-"),
                       copy.get("train_micro_batch_size_per_gpu").value_or("-"),
                       copy.get("gradient_accumulation_steps").value_or("-"));
  };
  EXPECT_EQ(after_remedy(
                R"({"train_batch_size": 32, "train_micro_batch_size_per_gpu": 8, "gradient_accumulation_steps": 2})"),
            "32 4 4");
  EXPECT_EQ(after_remedy(R"({"train_batch_size": 32, "gradient_accumulation_steps": 2})"), "32 4 4");
  EXPECT_EQ(after_remedy(R"({"train_batch_size": 32})"), "32 8 -");
  EXPECT_EQ(after_remedy(R"({"train_micro_batch_size_per_gpu": 8})"), "- 4 2");
}

TEST_F(Presets, MegatronsGlobalBatchCountsTheRanksOfAllNodes) {
  start("python t.py --micro-batch-size 4", {.ranks = 2, .preset = "megatron", .cluster = {.nodes = 4}});
  EXPECT_HAS(remedy(Role::batch), "--micro-batch-size 2 --global-batch-size 32");
}

TEST_F(Presets, MegatronPinsItsGlobalBatchAndTrustsItsTracker) {
  start(
      "torchrun --nproc_per_node 8 t.py --micro-batch-size 4 --tensor-model-parallel-size 2 --load base --finetune "
      "--save s",
      {.preset = "megatron"});
  EXPECT_HAS(
      remedy(Role::batch),
      "--micro-batch-size 2 --tensor-model-parallel-size 2 --load base --finetune --save s --global-batch-size 16");
  write("s/iter_0000010/mp_rank_00/model_optim_rng.pt", zip);
  write("s/iter_0000020/mp_rank_00/model_optim_rng.pt", zip);
  write("s/latest_checkpointed_iteration.txt", "10");
  EXPECT_HAS(restart(), "--load s --save s");
  EXPECT_EQ(launch.resumes_from.value().step, 10);
  EXPECT_FALSE(policies::step(request.knobs, Role::ranks));
}

TEST_F(Presets, JerexGetsItsCapsForTrainingAndInference) {
  start("python jerex_train.py");
  EXPECT_EQ(remedy(Role::cap),
            "python jerex_train.py training.max_spans=200 training.max_rel_pairs=50 inference.max_spans=200 "
            "inference.max_rel_pairs=50 training.max_coref_pairs=200 inference.max_coref_pairs=200");
}

TEST_F(Presets, BprEvaluatesLocallyAndSaysThatItsBatchMatters) {
  start("t --gpus=7 --train_batch_size=4", {.preset = "bpr"});
  EXPECT_EQ(remedy(Role::local_eval), "t --gpus=7 --train_batch_size=4 --eval_rank_local_gpu");
  EXPECT_TRUE(policies::find_knob(request.knobs, "--train_batch_size")->changes_results);
}

}  // namespace
}  // namespace supervise::supervisor
