#include "policies/presets/preset.h"

namespace supervise::policies {
namespace {

constexpr Fidelity same_samples{.text = "same samples", .is_promise = true};

Preset hugging_face() {
  return {
      .name = "hf",
      .markers = {{.source = "transformers&TrainingArguments&Trainer("}, {.source = "TrlParser&Trainer("}},
      .parsers = {"HfArgumentParser", "TrlParser"},
      .knobs = {"batch=--per_device_train_batch_size,value=8", "accumulation=--gradient_accumulation_steps,value=1",
                "eval-batch=--per_device_eval_batch_size,value=8",
                "local-eval=--eval_accumulation_steps,on=1,changes-results=false",
                "loader-workers=--dataloader_num_workers",
                "resume=--resume_from_checkpoint,from={--output_dir}/checkpoint-[0-9]*",
                "resume=--resume_from_checkpoint"},
      .keywords = {"batch=per_device_train_batch_size", "accumulation=gradient_accumulation_steps",
                   "eval-batch=per_device_eval_batch_size", "resume=resume_from_checkpoint"},
      // DeepSpeed keeps weights, optimizer and scheduler in global_stepN, and FSDP has names of its own.
      .needs = {"trainer_state.json",
                "model*.safetensors|pytorch_model*|adapter_model.*|*/adapter_model.*|global_step*",
                "optimizer.*|optimizer_*|*optimizer.pt*|global_step*", "scheduler.*|global_step*",
                "rng_state.pth|rng_state_RANK.pth"},
      .configs = {"--config"},
      .takes_sole_file = true,
      .fidelity = same_samples,
  };
}

Preset lightning() {
  return {
      .name = "lightning",
      .markers = {{.source = "LightningCLI("},
                  {.source = "(LightningCLI)"},
                  {.source = "lightning&Trainer(&.fit("},
                  {.source = "lightning&hydra.main&.fit("}},
      .parsers = {"LightningCLI"},
      .knobs = {"batch=--data.batch_size", "batch=--data.init_args.batch_size", "batch=--model.batch_size",
                "batch=--model.init_args.batch_size", "accumulation=--trainer.accumulate_grad_batches,value=1",
                "eval-batch=--data.eval_batch_size", "eval-batch=--data.val_batch_size",
                "eval-batch=--data.init_args.eval_batch_size", "eval-batch=--data.init_args.val_batch_size",
                "loader-workers=--data.num_workers", "loader-workers=--data.init_args.num_workers",
                "ranks=--trainer.devices", "resume=--ckpt_path"},
      .keywords = {"accumulation=accumulate_grad_batches", "ranks=devices", "resume=ckpt_path"},
      .configs = {"--config", "-c"},
      .fidelity = {"the order of shuffled data is not restored, and data is replayed if it was saved mid-epoch"},
  };
}

Preset fairseq_hydra() {
  return {
      .name = "fairseq",
      .markers = {{.script = "fairseq-hydra-train"},
                  {.script = "fairseq_cli/hydra_train"},
                  {.script = "fairseq_cli.hydra_train"}},
      // A batch of tokens must hold the longest sample.
      .knobs =
          {"batch=dataset.batch_size",
           ("batch=dataset.max_tokens,floor={task.max_sample_size|task.tokens_per_sample|task.max_source_positions|"
            "1024}"),
           "accumulation=optimization.update_freq,value=1",
           "eval-batch=dataset.batch_size_valid,value={dataset.batch_size}",
           ("eval-batch=dataset.max_tokens_valid,value={dataset.max_tokens}"
            ",floor={task.max_sample_size|task.tokens_per_sample|task.max_source_positions|1024}"),
           "loader-workers=dataset.num_workers,value=1", "ranks=distributed_training.distributed_world_size",
           "resume=checkpoint.restore_file,from={checkpoint.save_dir|checkpoints}/checkpoint*.pt"},
      .configs = {"{--config-dir}/{--config-name}.yaml", "{--config-dir}/{--config-name}"},
      .dropped_on_resume = {"checkpoint.reset_optimizer", "checkpoint.reset_lr_scheduler", "checkpoint.reset_meters",
                            "checkpoint.reset_dataloader", "checkpoint.finetune_from_model"},
      .fidelity = same_samples,
      .fidelity_after_change = {"data replayed"},
  };
}

Preset fairseq() {
  return {
      .name = "fairseq",
      .markers = {{.script = "fairseq-train"}, {.script = "fairseq_cli"}, {.source = "fairseq_cli.train"}},
      .knobs = {"batch=--batch-size", "batch=--max-sentences",
                "batch=--max-tokens,floor={--max-sample-size|--tokens-per-sample|--max-source-positions|1024}",
                "accumulation=--update-freq,value=1",
                "eval-batch=--batch-size-valid,value={--max-sentences-valid|--batch-size|--max-sentences}",
                ("eval-batch=--max-tokens-valid,value={--max-tokens}"
                 ",floor={--max-sample-size|--tokens-per-sample|--max-source-positions|1024}"),
                "loader-workers=--num-workers,value=1", "ranks=--distributed-world-size",
                "resume=--restore-file,from={--save-dir|checkpoints}/checkpoint*.pt"},
      .dropped_on_resume = {"--reset-optimizer", "--reset-lr-scheduler", "--reset-meters", "--reset-dataloader",
                            "--finetune-from-model"},
      .fidelity = same_samples,
      .fidelity_after_change = {"data replayed"},
  };
}

Preset deepspeed() {
  return {
      .name = "deepspeed",
      .markers = {{.option = "--deepspeed_config"}, {.option = "--deepspeed"}},
      .knobs = {"batch={--deepspeed_config|--deepspeed}:train_micro_batch_size_per_gpu",
                "accumulation={--deepspeed_config|--deepspeed}:gradient_accumulation_steps"},
      .tracker = "latest",
      .fixed_ranks = true,
      .is_add_on = true,
  };
}

Preset hydra() {
  return {
      .name = "hydra",
      .markers = {{.source = "hydra.main"}, {.script = "fairseq-hydra-train"}, {.script = "hydra_train"}},
      .is_add_on = true,
  };
}

/// timm needs no knobs here: its accumulation and resume options are recognised as any script's are.
Preset timm() { return {.name = "timm", .markers = {{.source = "timm&--experiment&--resume"}}}; }

/// nanoGPT divides its accumulation among the ranks, so their number must not change.
Preset nanogpt() {
  return {
      .name = "nanogpt",
      .markers = {{.source = "configurator.py&gradient_accumulation_steps"}},
      .knobs = {"resume=--init_from,on=resume"},
      .fidelity = {"nanoGPT saves no generator, so it draws other samples from here"},
      .fixed_ranks = true,
      .joins_values = true,
  };
}

Preset megatron() {
  return {
      .name = "megatron",
      .markers = {{.source = "from megatron", .option = "--micro-batch-size"}},
      .knobs = {"batch=--micro-batch-size", "loader-workers=--num-workers,value=2",
                "resume=--load,on={--save},from={--save}/iter_[0-9]*"},
      .dropped_on_resume = {"--finetune", "--no-load-optim", "--no-load-rng", "--ckpt-step"},
      .tracker = "latest_checkpointed_iteration.txt",
      .fidelity = same_samples,
  };
}

Preset jerex() {
  return {
      .name = "jerex",
      .markers = {{.script = "jerex_train"}},
      // The caps only cut the same work into chunks. Its maintainer recommends the first values for spans and
      // relation pairs. There is no knob for loader workers, since its train() never passes on sampling_processes.
      .knobs = {"batch=training.batch_size,value=1", "accumulation=training.accumulate_grad_batches,value=1",
                "eval-batch=inference.valid_batch_size,value=1", "eval-batch=inference.test_batch_size,value=1",
                "cap=training.max_spans,first=200,floor=25,changes-results=false",
                "cap=training.max_rel_pairs,first=50,floor=6,changes-results=false",
                "cap=inference.max_spans,first=200,floor=25,changes-results=false",
                "cap=inference.max_rel_pairs,first=50,floor=6,changes-results=false",
                "cap=training.max_coref_pairs,first=200,floor=25,changes-results=false",
                "cap=inference.max_coref_pairs,first=200,floor=25,changes-results=false"},
      .configs = {"configs/docred_joint/train.yaml"},
  };
}

Preset bpr() {
  return {
      .name = "bpr",
      .markers = {{.source = "from bpr.biencoder"}},
      .knobs = {"batch=--train_batch_size,value=16", "accumulation=--accumulate_grad_batches,value=1",
                "eval-batch=--eval_batch_size,value=16", "eval-batch=--eval_rank_batch_size,value=2",
                "local-eval=--eval_rank_local_gpu,switch", "loader-workers=--num_dataloader_workers,value=4",
                "ranks=--gpus", "resume=--resume_from_checkpoint,from={--output_dir|.}/**/*.ckpt"},
      .fidelity = {"from the end of its epoch"},
  };
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all{jerex(),        bpr(),  megatron(), fairseq_hydra(), fairseq(), lightning(),
                                       hugging_face(), timm(), nanogpt(),  deepspeed(),     hydra()};
  return all;
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const auto& preset : presets()) {
    if (names.empty() || names.back() != preset.name) names.emplace_back(preset.name);
  }
  return names;
}

}  // namespace supervise::policies
