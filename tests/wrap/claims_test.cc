// Which knobs a trainer gets, and whether a remedy is said to keep its recipe.
#include "policies/decision/recipe.h"
#include "supervisor/agent/wrap/dry_run.h"
#include "tests/wrap/scratch.h"

namespace supervise::supervisor {
namespace {

const std::string hf_script =
    "import transformers; a = HfArgumentParser(TrainingArguments); Trainer(a).train(resume_from_checkpoint=a.x)\n";

const std::string timm_script = R"(from timm import utils
group.add_argument('-b', '--batch-size', type=int, default=128, help='Batch size (default: 128)')
group.add_argument('--grad-accum-steps', type=int, default=1, metavar='N')
group.add_argument('-j', '--workers', type=int, default=4)
group.add_argument('--resume', default='', type=str)
group.add_argument('--output', default='', type=str)
group.add_argument('--experiment', default='', type=str)
parser.add_argument('-c', '--config', default='', type=str)
args.grad_accum_steps = max(1, args.grad_accum_steps)
if args.resume: load(args.resume)
)";

class Claims : public Scratch {
 protected:
  /// The names of the command's knobs of this role.
  std::string knobs_of(Role role, const std::string& command, const Options& options = {}) {
    start(command, options);
    std::vector<std::string> names;
    for (const auto& knob : request.knobs) {
      if (knob.role == role) names.push_back(knob.name);
    }
    return fmt::format("{}", fmt::join(names, " "));
  }

  /// Why the first step on the role can change results: "" if it cannot, and "no remedy" if there is no such step.
  std::string risk_of(Role role, const std::string& command, const Options& options = {}) {
    start(command, options);
    const auto after = policies::step(request.knobs, role);
    if (!after) return "no remedy";
    std::string why;
    for (const auto& change : policies::result_changes(request.knobs, *after)) why += change.text();
    return why;
  }
};

TEST_F(Claims, AFrameworksDefaultCountsOnlyWhereNothingCanHaveReplacedIt) {
  write("t.py", hf_script);
  EXPECT_EQ(risk_of(Role::batch, "python t.py --train_file a.json"), "");
  EXPECT_EQ(remedy(Role::batch),
            "python t.py --train_file a.json --per_device_train_batch_size 4 --gradient_accumulation_steps 2");

  write("train.sh", "python t.py --per_device_train_batch_size 2 \"$@\"\n");
  write("own.py",
        hf_script + "class Mine(TrainingArguments):\n  per_device_train_batch_size: int = field(default=2)\n");
  write("inherits.yaml", "defaults: [base]\n");
  write("computed.yaml", "per_device_train_batch_size: ${other}\n");
  for (const auto* command :
       {"bash train.sh", "python t.py --recipe small", "python t.py --setup a.yaml", "python t.py @args.txt",
        "python own.py", "unreadable", "python t.py --config inherits.yaml", "python t.py --config computed.yaml"}) {
    EXPECT_EQ(risk_of(Role::batch, command, {.preset = "hf"}), "no remedy") << command;
    EXPECT_HAS(warnings(), "no remedy will change --per_device_train_batch_size");
  }
  for (const auto* string : {"python t.py $MORE", "python t.py --per_device_train_batch_size $N"}) {
    EXPECT_FALSE(policies::step(WrappedCommand({"sh", "-c", string}, {}).knobs(), Role::batch)) << string;
  }
}

TEST_F(Claims, AGuessedAccumulationNeverKeepsTheRecipe) {
  write("train.sh", "python t.py --gradient_accumulation_steps 4 \"$@\"\n");
  EXPECT_HAS(risk_of(Role::batch, "bash train.sh --per_device_train_batch_size 16", {.preset = "hf"}),
             "no accumulation knob");
  EXPECT_EQ(remedy(Role::batch), "bash train.sh --per_device_train_batch_size 8");
  EXPECT_HAS(risk_of(Role::batch, "t --per_device_train_batch_size 16", {.preset = "hf"}), "only assumed to be 1");
  EXPECT_HAS(risk_of(Role::batch, "t --bs 8", {.knobs = {"accumulation=--pile"}}), "only assumed to be 1");
  EXPECT_EQ(risk_of(Role::batch, "t --bs 8", {.knobs = {"accumulation=--pile,value=1"}}), "");
}

TEST_F(Claims, NothingIsAddedForAShellScriptThatPassesNothingOn) {
  write("train.sh", "python t.py\n");
  start("bash train.sh", {.preset = "hf"});
  EXPECT_TRUE(request.knobs.empty());
}

TEST_F(Claims, ANamedKnobIsNotStartedFromADefaultThatAConfigMayReplace) {
  write("t.py", R"(p.add_argument("-n", "--rows", type=int, default=64))");
  EXPECT_EQ(knobs_of(Role::batch, "python t.py --config a.yaml", {.knobs = {"batch=--rows"}}), "");
  EXPECT_HAS(warnings(), "it may be set in a.yaml");
  start("python t.py -n 4", {.knobs = {"batch=--rows"}});
  EXPECT_EQ(remedy(Role::batch), "python t.py -n 2");
}

TEST_F(Claims, OnlyTheTrainingLoopsBatchIsAKnob) {
  start("t tokenizer.batch_size=1000 data.batch_size=4 trainer.accumulate_grad_batches=8");
  EXPECT_EQ(remedy(Role::batch), "t tokenizer.batch_size=1000 data.batch_size=2 trainer.accumulate_grad_batches=16");
  EXPECT_EQ(knobs_of(Role::batch, "t data.batch_size=4 model.batch_size=4"), "data.batch_size model.batch_size");
  EXPECT_EQ(knobs_of(Role::batch, "t --batch_size 1000 --train_batch_size 3"), "");
  EXPECT_HAS(warnings(), "name it with --knob batch=");
  for (const auto* command :
       {"python -m verl.trainer.main_ppo data.train_batch_size=1024", "t --batch_size 256 --mini_batch_size 32",
        "t data.train_batch_size=1024 actor.ppo_micro_batch_size_per_gpu=16",
        "t --per_device_train_batch_size 512 --grad_cache True"}) {
    EXPECT_EQ(knobs_of(Role::batch, command), "") << command;
  }
  EXPECT_HAS(risk_of(Role::batch, "t --batch_size 120 --micro_batch_size 15"), "only assumed to be the global batch");
  EXPECT_EQ(risk_of(Role::batch, "t --global_batch_size 120 --micro_batch_size 15"), "");
}

TEST_F(Claims, RanksAreNotCutWhereThatIsKnownToHarm) {
  write("nano.py", "gradient_accumulation_steps = 40\nexec(open('configurator.py').read())\n");
  write("shares.py", "accum_steps //= ddp_world_size\n");
  write("zero.yaml", "distributed_type: DEEPSPEED\ndeepspeed_config: {gradient_accumulation_steps: 4}\n");
  const std::string accelerate = "accelerate launch --config_file zero.yaml --num_processes 8 t.py --accum 4";
  for (const std::string& command : std::vector<std::string>{
           "torchrun --nproc_per_node=4 nano.py --gradient_accumulation_steps=40",
           "torchrun --nproc_per_node 4 shares.py", "torchrun --nproc_per_node 8 -m torchtitan.train",
           "t --num-gpus 8 SOLVER.IMS_PER_BATCH 8", accelerate}) {
    EXPECT_EQ(knobs_of(Role::ranks, command), "") << command;
  }
  EXPECT_EQ(knobs_of(Role::accumulation, accelerate), "");
}

TEST_F(Claims, WhatIsKnownToDependOnTheBatchIsNamed) {
  for (const auto& [source, why] : std::map<std::string, std::string>{
           {"nn.BatchNorm2d(8)", "BatchNorm"},
           {"loss = contrastive_loss(a, b)", "compares the samples"},
           {"GRPOTrainer(model)", "generates"},
           {"s = get_scheduler(num_warmup_steps=args.warmup * args.grad_accum)", "schedule"},
           {"a = Accelerator()\na.load_state(path)", "count of micro-batches"},
           {"DataLoader(data, drop_last=True)", "drops"},
           {"lr = args.base_lr * args.batch_size / args.base", "learning rate"},
           {"args.batch_size = args.batch_size // args.accum", "divides its batch"}}) {
    write("t.py", source + "\n");
    EXPECT_HAS(risk_of(Role::batch, "python t.py --batch_size 8 --accum 1"), why);
    EXPECT_EQ(
        risk_of(Role::batch, "python t.py --batch_size 8 --accum 1",
                {.knobs = {"batch=--batch_size,changes-results=false", "accumulation=--accum,changes-results=no"}}),
        "");
  }
  write("t.py", "# no BatchNorm here\nlr = args.lr * args.accum * args.batch_size\n");
  EXPECT_EQ(risk_of(Role::batch, "python t.py --batch_size 8 --accum 1 --sync_bn false --out resnet/a"), "");
  EXPECT_HAS(risk_of(Role::batch, "python t.py --batch_size 8"), "learning rate");
  EXPECT_HAS(risk_of(Role::batch, "t --batch_size 8 --accum 1 --arch resnet50"), "BatchNorm");
  EXPECT_HAS(risk_of(Role::loader_workers, "t --workers 4 --streaming"), "order of its samples");
}

TEST_F(Claims, AResumeThatReplaysDataOrForgetsTheOptimizerIsNamed) {
  EXPECT_HAS(risk_of(Role::batch, "fairseq-train d --max-tokens 4096"), "the updates in an epoch");
  EXPECT_HAS(risk_of(Role::batch, "fairseq-train d --batch-size 8"), "replays data");
  start("fairseq-train d --batch-size 8 --no-save-optimizer-state");
  EXPECT_HAS(warnings(), "begins the optimizer and the learning-rate schedule anew");
  write("checkpoints/checkpoint_last.pt", zip);
  restart();
  EXPECT_HAS(launch.resume, "with a new optimizer");
  EXPECT_LACKS(launch.resume, "same samples");

  write("t.py", "LightningCLI(Model)");
  write("c.yaml", "data: {batch_size: 8}\ntrainer: {sync_batchnorm: false, val_check_interval: null}\n");
  EXPECT_EQ(risk_of(Role::batch, "python t.py fit -c c.yaml"), "");
  EXPECT_HAS(risk_of(Role::batch, "python t.py fit -c c.yaml --trainer.val_check_interval 50"), "mid-epoch");
  EXPECT_HAS(risk_of(Role::batch, "python t.py fit -c c.yaml --data.shuffle true"), "order of shuffled data");
}

TEST_F(Claims, TheScriptsOwnAccumulationAndResumeOptionsAreUsed) {
  write("t.py", R"(p.add_argument("--grad-accum", type=int, default=3)  # per rank
p.add_argument(
    "--resume",  # it's a path
    help="a checkpoint (or nothing), to go on from",
)
train(a.grad_accum, a.resume))");
  EXPECT_EQ(risk_of(Role::batch, "python t.py --bs=8 --out=o"), "");
  write("o/step_1.pt", zip);
  EXPECT_EQ(remedy(Role::batch), "python t.py --bs=4 --out=o --grad-accum=6 --resume=o/step_1.pt");
  start("python t.py --bs 8 --grad-a 5");
  EXPECT_EQ(remedy(Role::batch), "python t.py --bs 4 --grad-a 10");
}

TEST_F(Claims, ADeclaredOptionThatIsUnclearSupportsNoClaim) {
  for (const auto* source :
       {"p.add_argument('--accum', type=int); a.accum", "p.add_argument('--accum', default=STEPS); a.accum",
        "p.add_argument('--accum', default=1)", "# p.add_argument('--accum', default=1); a.accum",
        "p.add_argument('--update-freq', default=4, help='of the target network'); a.update_freq",
        "p.add_argument('--accum', default=1)\nargs.accum = 512 // args.bs",
        "p.add_argument('--accum', default=1); a.accum; p.add_argument('--config', default='a.yaml')",
        "p.add_argument('--accum', default=1); a.accum; p.add_subparsers()"}) {
    write("t.py", source);
    EXPECT_NE(risk_of(Role::batch, "python t.py --bs 8"), "") << source;
  }
  for (const auto* source :
       {"p.add_argument('--resume')", "p.add_argument('--resume', type=int); a.resume",
        "p.add_argument('--resume', default='auto'); a.resume",
        "p.add_argument('--resume', help='wandb run'); a.resume",
        "p.add_argument('--resume', action='store_true'); p.add_argument('--resume-from'); a.resume; a.resume_from"}) {
    write("t.py", source);
    EXPECT_EQ(knobs_of(Role::resume, "python t.py"), "") << source;
  }
}

TEST_F(Claims, AnAddedOptionIsSpelledLikeItsNeighbours) {
  write("nano.py", "gradient_accumulation_steps = 40\nexec(open('configurator.py').read())\n");
  for (const auto& [command, added] : std::map<std::string, std::string>{{"torchrun --nnodes 1 t.py --y=1", " --x=8"},
                                                                         {"torchrun --nnodes=1 t.py --y 1", " --x 8"},
                                                                         {"python nano.py", " --x=8"}}) {
    start(command, {.knobs = {"cap=--x,first=8"}});
    EXPECT_EQ(remedy(Role::cap), command + added);
  }
  start("t A.B 1", {.knobs = {"cap=A.C,first=8"}});
  EXPECT_EQ(remedy(Role::cap), "t A.B 1 A.C 8");
}

TEST_F(Claims, ALoaderThatNeedsAWorkerKeepsOne) {
  write("t.py", "DataLoader(data, num_workers=a.workers, persistent_workers=True)");
  write("timm.py", timm_script);
  EXPECT_EQ(risk_of(Role::loader_workers, "python t.py --workers 1"), "no remedy");
  EXPECT_EQ(risk_of(Role::loader_workers, "python timm.py -j 1"), "no remedy");
  EXPECT_EQ(risk_of(Role::loader_workers, "t --num_dataloader_workers 1", {.preset = "bpr"}), "no remedy");
  EXPECT_EQ(knobs_of(Role::loader_workers, "python jerex_train.py"), "");
}

TEST_F(Claims, MegatronsBatchScheduleIsLeftToKeepTheGlobalBatch) {
  EXPECT_EQ(risk_of(Role::batch, "t --micro-batch-size 4 --step-batch-size-schedule 0:64", {.preset = "megatron"}), "");
  EXPECT_EQ(remedy(Role::batch), "t --micro-batch-size 2 --step-batch-size-schedule 0:64");
}

TEST_F(Claims, TimmKeepsItsRateAndItsFolder) {
  write("t.py", timm_script);
  EXPECT_HAS(risk_of(Role::batch, "python t.py -b 32 -c a.yaml"), "learning rate");
  EXPECT_HAS(risk_of(Role::batch, "python t.py -b 32 --output o"), "BatchNorm");
  EXPECT_EQ(remedy(Role::batch), "python t.py -b 16 --output o --grad-accum-steps 2");
  write("o/0101-vit/last.pth.tar", zip);
  const std::string command = restart();
  EXPECT_HAS(command, " --experiment 0101-vit");
  EXPECT_HAS(command, " --resume o/0101-vit/last.pth.tar");
}

TEST_F(Claims, AHydraScriptGetsOverridesAndStaysInItsFolder) {
  write("t.py", "import lightning\n@hydra.main()\ndef f(cfg): Trainer().fit(m, ckpt_path=cfg.get('ckpt_path'))");
  EXPECT_EQ(start("python t.py data.batch_size=8", {.preset = "lightning"}), "python t.py data.batch_size=8");
  EXPECT_EQ(remedy(Role::batch), "python t.py data.batch_size=4");
  write("outputs/1/.hydra/hydra.yaml", "a: 1");
  write("outputs/1/epoch=1.ckpt", zip);
  const std::string command = restart();
  EXPECT_HAS(command, " hydra.run.dir=outputs/1 hydra.output_subdir=.hydra-attempt-3");
  EXPECT_HAS(command, " ++ckpt_path='outputs/1/epoch=1.ckpt'");
}

TEST_F(Claims, LightningStaysInItsVersionOrSaysThatItCannot) {
  write("t.py", "LightningCLI(Model)");
  write("c.yaml", "trainer: {logger: {class_path: TensorBoardLogger, init_args: {save_dir: a}}}");
  start("python t.py fit -c c.yaml");
  write("a/lightning_logs/version_3/checkpoints/last.ckpt", zip);
  EXPECT_HAS(restart(), "--trainer.logger.init_args.version 3");
  start("python t.py fit --trainer.default_root_dir b");
  write("b/lightning_logs/version_0/checkpoints/last.ckpt", zip);
  EXPECT_LACKS(restart(), "init_args.version");
  EXPECT_HAS(warnings(), "a new version_N folder");
}

TEST_F(Claims, TrlsCommandIsJudgedByItsInstalledScript) {
  write("env/bin/trl", "from trl.cli import main");
  write("env/lib/python3.13/site-packages/trl/scripts/sft.py", "TrlParser(c); SFTTrainer(a).train()");
  EXPECT_EQ(risk_of(Role::batch, "env PATH=env/bin trl sft"), "");
  EXPECT_EQ(wrapped->presets(), std::vector<std::string>{"hf"});
  EXPECT_HAS(warnings(), "never passes resume_from_checkpoint");
}

TEST_F(Claims, ADryRunNamesWhatCanChangeResultsAndMasksSecrets) {
  const std::vector<std::string> command{"t", "--bs",        "8",   "--workers",
                                         "2", "--api-token", "a b", "--db=x://u:SECRET@h"};
  const std::string text = describe_dry_run(command, {.ranks = 2});
  EXPECT_HAS(text, "  a smaller batch, which can change results\n");
  EXPECT_HAS(text, "  fewer ranks, which can change results\n");
  EXPECT_HAS(text, "  fewer loader workers\n");
  EXPECT_LACKS(text, "SECRET");
  EXPECT_LACKS(text, " b'");

  Options options;
  options.keep_recipe = true;
  const std::string kept = describe_dry_run(command, options);
  EXPECT_HAS(kept, "not a smaller batch, because of --keep-recipe");
  EXPECT_LACKS(kept, "$ t --bs 4");
  EXPECT_HAS(kept, "$ t --bs 8 --workers 1");
}

}  // namespace
}  // namespace supervise::supervisor
