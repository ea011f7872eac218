#include "supervisor/agent/wrap/frameworks/framework.h"

#include <fmt/format.h>

#include <algorithm>

#include "policies/knobs/knob_spec.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/frameworks/one_folder.h"
#include "supervisor/agent/wrap/resume/integrity.h"

namespace supervise::supervisor {
namespace {

std::optional<std::int64_t> all_ranks(const Trainer& trainer) {
  if (trainer.is_shell_script()) return std::nullopt;
  const auto local = trainer.local_ranks();
  const auto nodes = trainer.nodes();
  if (local > 0 && nodes > 0) return *local * *nodes;
  const bool launched = std::ranges::any_of(trainer.line().options(), [](const policies::Option& option) {
    return option.of_launcher && option.name.starts_with("--");
  });
  return launched || trainer.has_word("srun") || trainer.has_word("deepspeed") ? std::nullopt
                                                                               : std::optional<std::int64_t>(1);
}

/// Megatron's default, which would shrink with the micro-batch unless it were pinned.
std::optional<std::int64_t> megatron_global_batch(const Trainer& trainer) {
  const auto micro = trainer.number("--micro-batch-size");
  auto replicas = all_ranks(trainer);
  const bool is_scheduled = trainer.setting("--rampup-batch-size") || trainer.setting("--step-batch-size-schedule");
  if (!micro || !replicas || is_scheduled || trainer.hidden_settings()) return std::nullopt;
  for (const auto* option :
       {"--tensor-model-parallel-size", "--pipeline-model-parallel-size", "--context-parallel-size"}) {
    *replicas /= std::max<std::int64_t>(trainer.number(option).value_or(1), 1);
  }
  return *replicas > 0 ? std::optional(*micro * *replicas) : std::nullopt;
}

void warn_of_unsaved_optimizer(Preparation& attempt, std::string_view option) {
  attempt.fidelity = {"with a new optimizer and learning-rate schedule, which can change results"};
  attempt.warnings.push_back(
      fmt::format("with {}, a restart begins the optimizer and the learning-rate schedule anew", option));
}

Framework megatron() {
  Framework megatron;
  megatron.amend_knobs = [](const Trainer& trainer, std::vector<std::string>& specs) {
    if (trainer.setting("--global-batch-size") || trainer.setting("--step-batch-size-schedule") ||
        megatron_global_batch(trainer))
      specs.emplace_back("accumulation=auto");
  };
  megatron.prepare = [](Preparation& attempt) {
    const Trainer& trainer = attempt.trainer;
    const auto global = megatron_global_batch(trainer);
    if (attempt.batch_changed && global && !trainer.setting("--global-batch-size")) {
      attempt.rewrite.set("--global-batch-size", std::to_string(*global));
    }
    if (trainer.is_on("--no-save-optim")) warn_of_unsaved_optimizer(attempt, "--no-save-optim");
    // Left alone, it loads the one that its tracker file names.
    if (attempt.checkpoint && attempt.checkpoint->step && !attempt.request.saves.rejected.empty()) {
      attempt.rewrite.set("--ckpt-step", std::to_string(*attempt.checkpoint->step));
    }
  };
  return megatron;
}

/// Any two of DeepSpeed's three batch keys give the third, and it asserts that all three agree.
void amend_deepspeed_knobs(const Trainer& trainer, std::vector<std::string>& specs) try {
  const auto file = trainer.expand("{--deepspeed_config|--deepspeed}", false);
  // HF Trainer fills in from its own options whatever the file leaves out.
  if (!file || trainer.uses("hf")) return;
  const Document& config = trainer.document(*file);
  const auto global = policies::parse_integer(config.get("train_batch_size").value_or(""));
  const auto micro = config.get("train_micro_batch_size_per_gpu");
  const auto steps = config.get("gradient_accumulation_steps");
  const std::string prefix = policies::escape_for_knob_spec(*file) + ":";
  const auto ranks = all_ranks(trainer);
  if (global && !micro && ranks) {
    const auto value =
        *global / *ranks / std::max<std::int64_t>(policies::parse_integer(steps.value_or("")).value_or(1), 1);
    specs.push_back(fmt::format("batch={}train_micro_batch_size_per_gpu,value={}", prefix, value));
  }
  if (!steps && global) specs.emplace_back("accumulation=auto");
  if (!steps && !global && micro)
    specs.push_back(fmt::format("accumulation={}gradient_accumulation_steps,value=1", prefix));
} catch (const Error&) {
  return;  // The option may hold the JSON itself, or be a switch; DeepSpeed will say if the file is wrong.
}

void prepare_fairseq(Preparation& attempt) {
  const Trainer& trainer = attempt.trainer;
  for (const auto* option : {"--no-save-optimizer-state", "checkpoint.no_save_optimizer_state"}) {
    if (trainer.is_on(option)) warn_of_unsaved_optimizer(attempt, option);
  }
  if (trainer.is_on("common.suppress_crashes") || trainer.is_on("--suppress-crashes")) {
    attempt.warnings.emplace_back(
        "suppress_crashes makes fairseq exit with 0 after a crash, so it will not be restarted");
  }
}

}  // namespace

Framework framework(const policies::Preset& preset) {
  if (preset.name == "hf") return hugging_face();
  if (preset.name == "lightning") return lightning();
  if (preset.name == "megatron") return megatron();
  if (preset.name == "deepspeed") return {.amend_knobs = amend_deepspeed_knobs};
  if (preset.name == "fairseq") return {.prepare = prepare_fairseq};
  if (preset.name == "hydra") return {.prepare = keep_hydra_folder};
  if (preset.name == "timm") return {.prepare = keep_timm_folder};
  return {};
}

int count_accelerators(const Trainer& trainer) {
  auto count = glob("/dev/nvidia[0-9]*").size();
  if (const auto visible = trainer.environment("CUDA_VISIBLE_DEVICES")) {
    count = visible->empty() || visible == "-1" ? 0 : std::min(count, policies::split(*visible, ',').size());
  }
  for (const auto* device : {"/dev/kfd", "/dev/dxg", "/dev/accel*", "/dev/davinci0", "/dev/neuron0"}) {
    if (count == 0 && !glob(device).empty()) return 1;
  }
  return static_cast<int>(count);
}

}  // namespace supervise::supervisor
