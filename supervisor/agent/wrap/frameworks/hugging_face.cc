#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "policies/knobs/spelling.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/frameworks/framework.h"
#include "supervisor/base/config/text_file.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr auto state_file = "trainer_state.json";
/// It holds the log of the whole run.
constexpr std::size_t max_state_bytes = std::size_t{256} << 20U;

Document::Entries entries_of(const fs::path& file) {
  try {
    return json_format().read(read_text_file(file));
  } catch (const std::exception&) {
    return {};
  }
}

/// Trainer hides a NaN loss by logging 0. A NaN gradient alone is routine under fp16, whose scaler skips the step.
std::optional<std::string> find_divergence(const fs::path& checkpoint) {
  std::string loss;
  std::string gradient;
  for (const auto& [key, value] : entries_of(checkpoint / state_file)) {
    if (key.starts_with("log_history.") && key.ends_with(".loss")) loss = policies::lower_case(value);
    if (key.starts_with("log_history.") && key.ends_with(".grad_norm")) gradient = policies::lower_case(value);
  }
  if (loss != "nan" && (gradient != "nan" || (loss != "0.0" && loss != "0" && fs::exists(checkpoint / "scaler.pt"))))
    return {};
  return fmt::format("its log ends with loss {} and grad_norm {}", loss, gradient.empty() ? "unknown" : gradient);
}

std::optional<std::string> find_flaw(const fs::path& checkpoint) {
  for (const auto* index : {"model.safetensors.index.json", "pytorch_model.bin.index.json"}) {
    for (const auto& [key, shard] : entries_of(checkpoint / index)) {
      if (key.starts_with("weight_map.") && !path_exists(checkpoint / shard)) return "it has no " + shard;
    }
  }
  return find_divergence(checkpoint);
}

/// Trainer compares its step with max_steps only after an update. So from the last step it makes one more, unless its
/// epochs have run out too.
std::optional<std::string> find_extra_step(const Trainer& trainer, const fs::path& checkpoint) {
  std::map<std::string, double> state;
  for (const auto& [key, value] : entries_of(checkpoint / state_file)) {
    if (!key.starts_with("log_history.")) state[key] = std::strtod(value.c_str(), nullptr);
  }
  // The user may have raised it since.
  const auto given = trainer.number("--max_steps").value_or(0);
  const double max_steps = given > 0 ? static_cast<double>(given) : state["max_steps"];
  if (state["global_step"] < max_steps || state["epoch"] >= state["num_train_epochs"]) return std::nullopt;
  return "Trainer would make one update more than max_steps from it";
}

std::optional<policies::Finding> find_hidden_hf_failure(const std::optional<fs::path>& newest,
                                                        std::string_view /*output*/) {
  const auto evidence = newest ? find_divergence(*newest) : std::nullopt;
  if (!evidence) return std::nullopt;
  return policies::Finding{.cause = Cause::diverged,
                           .evidence = fmt::format("it exited with 0, but in {} {}", newest->string(), *evidence)};
}

bool runs_on_cpu(const Trainer& trainer) {
  return trainer.is_on("--use_cpu") || trainer.is_on("--no_cuda") || trainer.is_on("--cpu") ||
         parse_truth(trainer.environment("ACCELERATE_USE_CPU").value_or("")).value_or(false) ||
         trainer.source_has("use_cpu=True") || trainer.source_has("ACCELERATE_USE_CPU");
}

/// Older versions of Trainer take the batch from the checkpoint rather than from its arguments.
void override_saved_batch(Preparation& attempt, const fs::path& checkpoint) {
  const auto batch = std::ranges::find(attempt.knobs, Role::batch, &Knob::role);
  if (batch == attempt.knobs.end() || !batch->value || !fs::exists(checkpoint / state_file)) return;
  // One process with several GPUs counts the batch over all of them.
  const bool alone = !attempt.trainer.local_ranks() && !attempt.trainer.has_word("deepspeed") &&
                     !attempt.trainer.has_word("torchrun") && !attempt.trainer.has_word("accelerate") &&
                     !runs_on_cpu(attempt.trainer);
  const auto wanted = *batch->value * (alone ? std::max(count_accelerators(attempt.trainer), 1) : 1);
  Document state(checkpoint / state_file, max_state_bytes);
  const auto saved = policies::parse_integer(state.get("train_batch_size").value_or(""));
  // With nothing changed, a larger one is the trainer's own way of counting.
  if (!saved || saved == wanted || (!attempt.batch_changed && saved > wanted)) return;
  state.set("train_batch_size", std::to_string(wanted));
  attempt.checkpoint_argument = attempt.rewrite.stand_in(checkpoint / state_file, state.text()).parent_path().string();
}

void amend_hf_knobs(const Trainer& trainer, std::vector<std::string>& specs) {
  // Last, so that it counts only if the script takes no --resume_from_checkpoint.
  if (trainer.source_has("get_last_checkpoint") || trainer.source_has("resume_from_checkpoint="))
    specs.emplace_back("resume=auto");
}

void prepare_hf(Preparation& attempt) {
  const Trainer& trainer = attempt.trainer;
  if (attempt.ranks > 1 && runs_on_cpu(trainer)) {
    // Otherwise the optimizer is loaded onto "cpu:0", which torch.load does not know.
    attempt.rewrite.offer_environment("ACCELERATE_TORCH_DEVICE", "cpu");
  } else if (attempt.ranks > 1 && count_accelerators(trainer) == 0) {
    attempt.warnings.push_back(fmt::format(
        "with no GPU and no --use_cpu, each of the {} ranks will train alone, into the same folder; add --use_cpu",
        attempt.ranks));
  }
  if (trainer.is_on("--save_only_model") || trainer.setting("--save_strategy") == "no") {
    attempt.warn_unless_attached("--save_only_model and --save_strategy no leave nothing to resume from");
  }
  if (attempt.batch_changed) attempt.rewrite.drop("--auto_find_batch_size");
  // Trainer's skipping finds its place again only in an order that depends on nothing but the seed and the epoch.
  if (trainer.source_matches("(GRPO|RLOO|PPO|OnlineDPO)Trainer")) {
    attempt.fidelity = {"data may be replayed, since its sampler begins its order anew"};
  } else if (trainer.source_matches("def (_get_train_sampler|get_train_dataloader)")) {
    attempt.fidelity = {"data may be replayed, since the script has its own sampler or loader"};
  }
  if (trainer.is_on("--ignore_data_skip")) attempt.fidelity = {"data replayed"};

  if (trainer.source_has(".train()") && trainer.source_has("Trainer(") &&
      !trainer.source_has("resume_from_checkpoint") && !trainer.source_has("supervise.huggingface")) {
    attempt.warn_unless_attached(
        "the script never passes resume_from_checkpoint to trainer.train(), so a restart will begin from zero");
    attempt.checkpoint.reset();
    attempt.checkpoint_argument.clear();
  }
  if (const auto drawback = attempt.checkpoint ? find_extra_step(trainer, attempt.checkpoint->path) : std::nullopt;
      drawback && !attempt.request.linked) {
    attempt.fidelity = {"with one update too many"};
    attempt.warnings.push_back(
        fmt::format("{} is the only checkpoint, but {}, which changes the weights unless the "
                    "learning rate has fallen to 0",
                    attempt.checkpoint->path.string(), *drawback));
  }
  if (attempt.checkpoint) return override_saved_batch(attempt, attempt.checkpoint->path);
  if (attempt.from_given) return override_saved_batch(attempt, *attempt.from_given);
  // Version 4's examples refuse a folder that has files but no checkpoint, and would pick up a torn one.
  if (attempt.request.attempt > 1 && !attempt.found_earlier && trainer.source_has("args.overwrite_output_dir")) {
    attempt.rewrite.set("--overwrite_output_dir", std::nullopt);
  }
}

}  // namespace

Framework hugging_face() {
  return {.amend_knobs = amend_hf_knobs,
          .find_flaw = find_flaw,
          .find_drawback = find_extra_step,
          .prepare = prepare_hf,
          .find_hidden_failure = find_hidden_hf_failure};
}

}  // namespace supervise::supervisor
