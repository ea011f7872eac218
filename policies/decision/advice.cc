#include "policies/decision/advice.h"

#include <fmt/format.h>

#include <algorithm>

#include "policies/decision/recipe.h"
#include "policies/diagnosis/advice.h"
#include "policies/diagnosis/memory.h"

namespace supervise::policies {

std::string advice_for(const Diagnosis& diagnosis, const std::vector<Knob>& knobs) {
  if (diagnosis.memory.one_sample && diagnosis.phase == Phase::train) {
    return "A single sample does not fit, so no batch size helps. Shorten or drop the longest samples, or allow "
           "their updates to be left out with --skip-batches.";
  }
  const Role role = diagnosis.phase == Phase::eval ? Role::eval_batch : Role::batch;
  const auto batch =
      std::ranges::find_if(knobs, [&](const Knob& knob) { return knob.role == role && knob.value == 1; });
  if (batch != knobs.end()) return advise_at_batch_of_one(diagnosis, label_of(*batch));
  const auto risky = std::ranges::find_if(
      knobs, [&](const Knob& knob) { return knob.role == role && knob.changes_results && !knob.caveat.empty(); });
  if (risky == knobs.end() || !is_memory(diagnosis.cause)) return diagnosis.advice;
  return fmt::format("{} A smaller batch can change this trainer's results ({}).", diagnosis.advice, risky->caveat);
}

}  // namespace supervise::policies
