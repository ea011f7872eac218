#include "policies/decision/breakage.h"

#include <algorithm>
#include <span>

#include "policies/decision/recipe.h"
#include "policies/decision/streak.h"

namespace supervise::policies {
namespace {

/// Compares the knobs that broke the trainer with those of the failure that they were meant to cure.
Breakage compare(const Knobs& before, const Knobs& after) {
  Breakage breakage;
  for (const Knob& knob : after) {
    const Knob* const old = find_knob(before, knob.name);
    if (old == nullptr || needs_as_much(knob, *old)) continue;
    breakage.lowered.push_back(knob);
    breakage.change += (breakage.change.empty() ? "" : ", ") + describe_change(*old, knob);
  }
  return breakage;
}

}  // namespace

bool Breakage::recurs_with(const Knobs& knobs) const {
  return std::ranges::all_of(lowered, [&](const Knob& broken) {
    const Knob* const knob = find_knob(knobs, broken.name);
    return knob != nullptr && needs_as_much(broken, *knob);
  });
}

std::vector<Breakage> find_breakages(const Situation& situation) {
  const std::vector<PastFailure>& history = situation.history;
  std::vector<Breakage> found;
  std::size_t remedied = 0;
  for (std::size_t i = 1; i <= history.size(); ++i) {
    const bool is_present = i == history.size();
    const Diagnosis& diagnosis = is_present ? situation.diagnosis : history[i].diagnosis;
    const bool made_progress = is_present ? situation.made_progress : history[i].made_progress;
    const Decision& decision = history[i - 1].decision;
    const auto same_error = [&](const PastFailure& past) { return is_same_error(past.diagnosis, diagnosis); };
    const bool suspect = diagnosis.cause == Cause::program_error && !diagnosis.transient && !made_progress &&
                         decision.action == Action::restart && !decision.changes.empty() &&
                         std::ranges::none_of(std::span(history).first(i), same_error);
    Breakage breakage;
    if (suspect) breakage = compare(history[remedied].knobs, with_changes(history[i - 1].knobs, decision.changes));
    if (breakage.lowered.empty()) {
      remedied = i;
      continue;
    }
    breakage.remedied = remedied;
    breakage.error = diagnosis.summary;
    breakage.is_present = is_present;
    found.push_back(std::move(breakage));
  }
  return found;
}

}  // namespace supervise::policies
