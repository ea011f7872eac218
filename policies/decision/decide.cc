#include "policies/decision/decide.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "policies/decision/history.h"
#include "policies/decision/recipe.h"

namespace supervise::policies {
namespace {

void validate_change(const Change& change, const Situation& situation) {
  const Knob* const knob = find_knob(situation.knobs, change.knob);
  if (knob == nullptr) throw std::invalid_argument(fmt::format("there is no knob named '{}'", change.knob));
  if (change.value == knob->value) return;
  if (!situation.adapt) throw std::invalid_argument(fmt::format("{} may not change under --no-adapt", knob->name));
  if (change.value && *change.value < knob->floor) {
    throw std::invalid_argument(fmt::format("{} may not go below {}", knob->name, knob->floor));
  }
  if (!change.value && (knob->role == Role::batch || knob->role == Role::ranks) && !knob->first) {
    throw std::invalid_argument(fmt::format("{} needs a value", knob->name));
  }
}

void validate_recipe(const std::vector<Change>& changes, const Situation& situation) {
  if (!situation.keep_recipe) return;
  const auto risks = result_changes(situation.knobs, with_changes(situation.knobs, changes));
  if (!risks.empty()) throw std::invalid_argument("--keep-recipe forbids " + risks.front().text());
}

Decision ask_policy(const Situation& situation, const Policy& custom) {
  std::string fault;
  try {
    auto decision = custom ? custom(situation) : std::nullopt;
    if (decision) {
      for (const auto& change : decision->changes) validate_change(change, situation);
      validate_recipe(decision->changes, situation);
      if (decision->skip_batch && situation.skips_left == 0) throw std::invalid_argument("no batch may be skipped");
      return *decision;
    }
  } catch (const std::exception& error) {
    fault = error.what();
  } catch (...) {
    fault = "it threw";
  }
  Decision decision = default_policy(situation);
  if (!fault.empty()) decision.reason += fmt::format(" (the program's own policy was overruled: {})", fault);
  return decision;
}

}  // namespace

Decision decide(const Situation& situation, int max_restarts, const Policy& custom) {
  Situation budgeted = situation;
  budgeted.restarts_left = std::max(0, max_restarts - static_cast<int>(failures_without_progress(situation).size()));
  Decision decision = ask_policy(budgeted, custom);
  if (decision.action != Action::restart || budgeted.restarts_left > 0) return decision;
  if (max_restarts <= 0) return {.action = Action::give_up, .reason = "--max-restarts allows no restart"};
  return {.action = Action::give_up,
          .reason = fmt::format("{} restart{} made no progress (--max-restarts)", max_restarts,
                                max_restarts == 1 ? "" : "s")};
}

std::vector<std::string> describe_changes(const std::vector<Knob>& before, const std::vector<Knob>& after) {
  const std::vector<ResultChange> risks = result_changes(before, after);
  std::vector<std::string> lines;
  for (const auto& knob : after) {
    const Knob* const old = find_knob(before, knob.name);
    if (old == nullptr || old->value == knob.value) continue;
    const auto risk = std::ranges::find(risks, knob.name, &ResultChange::knob);
    const std::string note = risk != risks.end() ? "can change results: " + risk->why : knob.caveat;
    lines.push_back(describe_change(*old, knob) + (note.empty() ? "" : " (" + note + ")"));
  }
  return lines;
}

}  // namespace supervise::policies
