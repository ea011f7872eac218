#include "policies/decision/advice.h"

#include <algorithm>

#include "policies/decision/recipe.h"
#include "policies/diagnosis/advice.h"

namespace supervise::policies {

std::string advice_for(const Diagnosis& diagnosis, const std::vector<Knob>& knobs) {
  const Role role = diagnosis.phase == Phase::eval ? Role::eval_batch : Role::batch;
  const auto batch =
      std::ranges::find_if(knobs, [&](const Knob& knob) { return knob.role == role && knob.value == 1; });
  return batch == knobs.end() ? diagnosis.advice : advise_at_batch_of_one(diagnosis, label_of(*batch));
}

}  // namespace supervise::policies
