#include "supervisor/run_dir/remedy_record.h"

#include <algorithm>

#include "policies/decision/recipe.h"
#include "policies/decision/remedies.h"

namespace supervise::supervisor {

std::vector<Knob> with_adapted(std::vector<Knob> knobs, const Adapted& adapted) {
  for (Knob& knob : knobs) {
    if (const auto found = adapted.find(knob.name); found != adapted.end()) knob.value = found->second;
  }
  return knobs;
}

void RemedyRecord::on_change(const std::vector<Knob>& knobs, const Adapted& adapted) {
  std::vector<Knob> own = knobs;
  for (Knob& knob : own) {
    const Knob* const known = policies::find_knob(own_, knob.name);
    if (known != nullptr && adapted.contains(knob.name)) knob.value = known->value;
  }
  // A Worker that dies early has not declared all its knobs, but they stay adapted.
  for (const Knob& known : own_) {
    if (adapted.contains(known.name) && policies::find_knob(own, known.name) == nullptr) own.push_back(known);
  }
  own_ = std::move(own);
}

void RemedyRecord::on_trained(const Adapted& adapted) { trained_under_ = result_changes(adapted); }

void RemedyRecord::on_corrected(const Adapted& adapted) {
  corrected_product_ = policies::global_batch(knobs_with(adapted));
}

bool RemedyRecord::is_corrected(const Adapted& adapted) const {
  return corrected_product_ == policies::global_batch(knobs_with(adapted));
}

std::vector<policies::ResultChange> RemedyRecord::in_force(const Adapted& adapted) const {
  std::vector<Knob> knobs = knobs_with(adapted);
  for (Knob& knob : knobs) knob.keeps_global_batch |= knob.role == Role::batch && is_corrected(adapted);
  return policies::result_changes(own_, knobs);
}

std::vector<Knob> RemedyRecord::knobs_with(const Adapted& adapted) const { return with_adapted(own_, adapted); }

std::vector<std::string> RemedyRecord::result_changes(const Adapted& adapted) const {
  std::vector<std::string> lines = trained_under_;
  for (const policies::ResultChange& change : in_force(adapted)) {
    if (std::ranges::count(lines, change.text()) == 0) lines.push_back(change.text());
  }
  return lines;
}

}  // namespace supervise::supervisor
