#include "policies/decision/regression.h"

#include <algorithm>
#include <span>

#include "policies/decision/history.h"
#include "policies/decision/recipe.h"

namespace supervise::policies {
namespace {

/// Compares the knobs that broke the trainer with those of the failure that they were meant to cure.
Regression compare(const Knobs& before, const Knobs& after) {
  Regression regression;
  for (const Knob& knob : after) {
    const Knob* const old = find_knob(before, knob.name);
    if (old == nullptr || needs_as_much(knob, *old)) continue;
    regression.lowered.push_back(knob);
    regression.change += (regression.change.empty() ? "" : ", ") + describe_change(*old, knob);
  }
  return regression;
}

}  // namespace

bool Regression::recurs_with(const Knobs& knobs) const {
  return std::ranges::all_of(lowered, [&](const Knob& broken) {
    const Knob* const knob = find_knob(knobs, broken.name);
    return knob != nullptr && needs_as_much(broken, *knob);
  });
}

std::vector<Regression> find_regressions(const Situation& situation) {
  const std::vector<PastFailure>& history = situation.history;
  std::vector<Regression> found;
  std::size_t remedied = 0;
  for (std::size_t i = 1; i <= history.size(); ++i) {
    const bool is_current = i == history.size();
    const Diagnosis& diagnosis = is_current ? situation.diagnosis : history[i].diagnosis;
    const bool made_progress = is_current ? situation.made_progress : history[i].made_progress;
    const Decision& decision = history[i - 1].decision;
    const auto same_error = [&](const PastFailure& past) { return is_same_error(past.diagnosis, diagnosis); };
    const bool suspect = diagnosis.cause == Cause::program_error && !diagnosis.transient && !made_progress &&
                         decision.action == Action::restart && !decision.changes.empty() &&
                         std::ranges::none_of(std::span(history).first(i), same_error);
    Regression regression;
    if (suspect) regression = compare(history[remedied].knobs, with_changes(history[i - 1].knobs, decision.changes));
    if (regression.lowered.empty()) {
      remedied = i;
      continue;
    }
    regression.remedied = remedied;
    regression.error = diagnosis.summary;
    regression.is_current = is_current;
    found.push_back(std::move(regression));
  }
  return found;
}

}  // namespace supervise::policies
