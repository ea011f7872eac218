#include "supervisor/agent/wrap/caveats.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>

namespace supervise::supervisor {
namespace {

/// The most telling reason of all, so it comes before those of a preset.
const policies::Caveat batch_norm_caveat{
    Role::batch,
    "BatchNorm|batch_?norm|sync[_-]?bn|ultralytics|(?i:resnet|resnext|densenet|efficientnet|mobilenet|regnet|yolo)",
    "the model seems to have BatchNorm layers"};

const std::array<policies::Caveat, 7> general_caveats{{
    {Role::batch, "(?i:contrastive|in.?batch.neg|info_?nce)|MultipleNegatives|ClipLoss|KTOTrainer",
     "its loss compares the samples of a batch with each other"},
    {Role::batch, "(GRPO|RLOO|PPO|OnlineDPO)Trainer", "it generates and scores its samples batch by batch"},
    {Role::batch, R"((warmup|training|total)_steps\s*=[^\n,/]*\*\s*[\w.]*accum)",
     "the script multiplies the length of its learning-rate schedule by its accumulation"},
    {Role::batch, R"((?s)Accelerator\(.*\.load_state\(|\.load_state\(.*Accelerator\()",
     "a resume through Accelerate rests on a count of micro-batches, so it may go on with other samples"},
    {Role::batch, R"(drop[_-]last\s*=\s*(?i:true))",
     "the loader drops an epoch's last short batch, and another size drops other samples"},
    {Role::accumulation, R"(batch_size\s*//?=?\s*[\w.]*accum)", "the script divides its batch by it"},
    {Role::loader_workers, "IterableDataset|webdataset|StreamingDataset|streaming=(?i:true)",
     "the workers share out a stream, so their number decides the order of its samples"},
}};

/// Whether a smaller batch gives another learning rate. Accumulation keeps a rate that follows the global batch.
bool rate_follows_batch(const Trainer& trainer, bool accumulates) {
  if (trainer.uses("timm")) return !accumulates && !trainer.setting("--lr");
  static const RE2 product(R"(\b(?:\w*_)?(?:lr|learning_rate)\s*((?:\*=|=[^\n,=]*\*)[^\n,=]*))", RE2::Latin1);
  std::string formula;
  for (re2::StringPiece rest(trainer.source()); RE2::FindAndConsume(&rest, product, &formula);) {
    const bool is_global = RE2::PartialMatch(formula, "accum|update_freq|global|total|eff");
    if (formula.find("batch") != std::string::npos && !(accumulates && is_global)) return true;
  }
  return false;
}

/// These trainers average the means of an update's micro-batches. An epoch's last update is short, and a smaller batch
/// may cut it unevenly, so its samples are the same but not their weights.
bool averages_micro_batch_means(const Trainer& trainer) {
  return trainer.uses("hf") &&
         trainer.mentions(
             "(Reward|DPO|ORPO|CPO)Trainer|compute_loss"
             "|For(Sequence|Token|Image|Audio)Classification|ForQuestionAnswering|ForMultipleChoice");
}

}  // namespace

void add_caveat(Binding& binding, std::string_view caveat) {
  if (binding.spec.changes_results == false) return;
  Knob& knob = binding.knob;
  knob.changes_results = true;
  knob.caveat.append(knob.caveat.empty() ? "" : "; ").append(caveat);
}

void add_caveats(const Trainer& trainer, std::vector<Binding>& bindings) {
  const bool accumulates = has_role(bindings, Role::accumulation);
  std::vector<policies::Caveat> reasons{batch_norm_caveat};
  for (const auto* preset : trainer.presets())
    reasons.insert(reasons.end(), preset->caveats.begin(), preset->caveats.end());
  reasons.insert(reasons.end(), general_caveats.begin(), general_caveats.end());
  for (auto& binding : bindings) {
    if (binding.knob.role == Role::batch && rate_follows_batch(trainer, accumulates)) {
      add_caveat(binding, "the script works out its learning rate from the batch");
    }
    // One reason is enough, and the first is the most telling.
    const auto reason = std::ranges::find_if(reasons, [&](const policies::Caveat& each) {
      return each.role == binding.knob.role && (each.mentions.empty() || trainer.mentions(each.mentions));
    });
    if (reason != reasons.end()) add_caveat(binding, reason->text);
    if (binding.knob.role == Role::batch && binding.knob.caveat.empty() && averages_micro_batch_means(trainer))
      binding.knob.caveat = "an epoch's last update may weigh its samples differently";
  }
}

bool needs_a_loader_worker(const Trainer& trainer) {
  // Where the command itself sets these, they are dropped with the last worker.
  const auto in_config = [](const Document& config) {
    return std::ranges::any_of(config.entries(), [](const auto& entry) {
      return entry.first.ends_with(".persistent_workers") && parse_truth(entry.second) == true;
    });
  };
  return std::ranges::any_of(trainer.presets(), &policies::Preset::needs_a_loader_worker) ||
         std::ranges::any_of(trainer.configs(), in_config) ||
         trainer.source_matches(R"(persistent_workers["']?\s*[=:]\s*True|prefetch_factor["']?\s*[=:]\s*\d)"
                                R"(|multiprocessing_context\s*=\s*["']|timm\.data import[^\n]*create_loader)");
}

}  // namespace supervise::supervisor
