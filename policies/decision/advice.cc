#include "policies/decision/advice.h"

#include <fmt/format.h>

#include <algorithm>

#include "policies/decision/recipe.h"

namespace supervise::policies {

std::string advice_for(const Diagnosis& diagnosis, const std::vector<Knob>& knobs) {
  const bool on_device = diagnosis.cause == Cause::device_memory;
  if ((!on_device && diagnosis.cause != Cause::host_memory) || diagnosis.memory.leak || diagnosis.transient)
    return diagnosis.advice;
  if (diagnosis.phase == Phase::startup || diagnosis.phase == Phase::save || diagnosis.memory.in_gather)
    return diagnosis.advice;
  const Role role = diagnosis.phase == Phase::eval ? Role::eval_batch : Role::batch;
  const auto batch =
      std::ranges::find_if(knobs, [&](const Knob& knob) { return knob.role == role && knob.value == 1; });
  if (batch == knobs.end()) return diagnosis.advice;
  return fmt::format("{} is already 1, so one sample does not fit: shorten or drop the longest samples, {}.",
                     label_of(*batch),
                     on_device ? "turn on gradient checkpointing, or shard the model"
                               : "load less into each process, or give the job more memory");
}

}  // namespace supervise::policies
