#include "supervisor/agent/wrap/frameworks/framework.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "policies/knobs/knob_spec.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/frameworks/one_folder.h"
#include "supervisor/agent/wrap/resume/files.h"
#include "supervisor/agent/wrap/resume/integrity.h"

namespace supervise::supervisor {
namespace {

std::optional<std::int64_t> all_ranks(const Trainer& trainer) {
  if (trainer.has_shell_script()) return std::nullopt;
  const auto local = trainer.local_ranks();
  const auto nodes = trainer.nodes();
  if (local > 0 && nodes > 0) return *local * *nodes;
  if (trainer.supervised_ranks()) return std::nullopt;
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

constexpr const char* torchtitan_global_option = "--training.global-batch-size";

/// Its default, which would shrink with the local batch unless it were pinned.
std::optional<std::int64_t> torchtitan_global_batch(const Trainer& trainer) {
  const auto local = trainer.number("--training.local-batch-size");
  auto replicas = all_ranks(trainer);
  if (!local || !replicas) return std::nullopt;
  for (const char* kind : {"tensor", "pipeline", "context"})
    *replicas /=
        std::max<std::int64_t>(trainer.number(fmt::format("--parallelism.{}-parallel-degree", kind)).value_or(1), 1);
  return *replicas > 0 ? std::optional(*local * *replicas) : std::nullopt;
}

Framework torchtitan() {
  Framework titan;
  titan.amend_knobs = [](const Trainer& trainer, std::vector<std::string>& specs) {
    if (trainer.number(torchtitan_global_option) > 0 || torchtitan_global_batch(trainer))
      specs.emplace_back("accumulation=auto");
  };
  titan.prepare = [](Preparation& attempt) {
    const auto global = torchtitan_global_batch(attempt.trainer);
    if (attempt.batch_changed && global && attempt.trainer.number(torchtitan_global_option).value_or(0) <= 0)
      attempt.rewrite.set(torchtitan_global_option, std::to_string(*global));
  };
  return titan;
}

/// Its config is a Python file, such as `train_dataloader = dict(batch_size=8, num_workers=4, ...)`.
void amend_mmengine_knobs(const Trainer& trainer, std::vector<std::string>& specs) {
  constexpr std::size_t max_config_bytes = 1 << 20;
  const auto files = trainer.line().positionals();
  const auto file = std::ranges::find_if(files, [](const std::string& name) { return name.ends_with(".py"); });
  const std::string text = file == files.end() ? "" : FileReader(trainer.locate(*file)).read(0, max_config_bytes);
  for (const auto& [role, key] : {std::pair("batch", "batch_size"), std::pair("loader-workers", "num_workers")}) {
    const RE2 setting(fmt::format(R"((?m)^train_dataloader\s*=\s*dict\([^()]*?\b{}\s*=\s*(\d+)\s*[,)])", key),
                      RE2::Latin1);
    std::string value;
    const bool is_known = RE2::PartialMatch(text, setting, &value);
    specs.push_back(fmt::format("{}=train_dataloader.{}{}", role, key, is_known ? ",value=" + value : ""));
  }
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
  if (preset.name == "hf" || preset.builds_on == "hf") return hugging_face();
  if (preset.name == "lightning" || preset.builds_on == "lightning") return lightning();
  if (preset.name == "torchtitan") return torchtitan();
  if (preset.name == "mmengine") return {.amend_knobs = amend_mmengine_knobs};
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
