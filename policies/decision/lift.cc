#include "policies/decision/lift.h"

#include <algorithm>

#include "policies/decision/recipe.h"
#include "policies/decision/remedies.h"

namespace supervise {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t min_steps = 20;
constexpr std::chrono::milliseconds min_stretch = 10s;
// A lift that fails costs two restarts, so that takes at most a fifth of the time, and less with each.
constexpr int start_ups_in_a_stretch = 10;
constexpr int backoff = 4;
constexpr int max_failed_lifts = 3;

/// These two remedies cost nothing.
bool is_worth_lifting(Role role) { return role != Role::open_files && role != Role::expandable_segments; }

}  // namespace

std::vector<Change> default_lift(const GoodStretch& stretch) {
  // Unless the trainer keeps the global batch itself, a change of these may repeat or leave out samples.
  const bool may_regroup = std::ranges::any_of(stretch.knobs, &Knob::keeps_global_batch);
  std::vector<Change> changes = policies::changes_between(stretch.knobs, stretch.own_knobs);
  std::erase_if(changes, [&](const Change& change) {
    const Knob& knob = *policies::find_knob(stretch.knobs, change.knob);
    return !is_worth_lifting(knob.role) || (!stretch.may_restart && !knob.in_place) ||
           (!may_regroup && policies::is_factor_of_global_batch(knob.role));
  });
  if (stretch.failed_lifts >= max_failed_lifts) return {};

  const bool in_place = policies::can_change_in_place(stretch.knobs, changes);
  auto needed = in_place ? min_stretch : std::max(min_stretch, start_ups_in_a_stretch * stretch.start_up);
  // So close to the end, a restart would cost more than the remedy does.
  if (!in_place && stretch.time_left && *stretch.time_left < needed) return {};
  for (int i = 0; i < stretch.failed_lifts; ++i) needed *= backoff;
  return stretch.steps >= min_steps && stretch.duration >= needed ? changes : std::vector<Change>();
}

namespace policies {

bool can_change_in_place(const std::vector<Knob>& knobs, const std::vector<Change>& changes) {
  return std::ranges::all_of(changes, [&](const Change& change) { return find_knob(knobs, change.knob)->in_place; });
}

LiftDecision decide_lift(const GoodStretch& stretch, const LiftPolicy& custom) try {
  auto changes = custom ? custom(stretch) : std::nullopt;
  if (!changes) return {default_lift(stretch)};
  for (const Change& change : *changes) {
    const Knob* const own = find_knob(stretch.own_knobs, change.knob);
    if (own == nullptr) return {default_lift(stretch), "there is no knob named '" + change.knob + "'"};
    const Knob& now = *find_knob(stretch.knobs, change.knob);
    const Knob wanted = with_changes({now}, {change}).front();
    if (!needs_as_much(wanted, now) || !needs_as_much(*own, wanted))
      return {default_lift(stretch), change.knob + " may only move towards the user's own value"};
  }
  const Knobs after = with_changes(stretch.knobs, *changes);
  changes = changes_between(stretch.knobs, after);
  if (!stretch.may_restart && !can_change_in_place(stretch.knobs, *changes))
    return {default_lift(stretch), "this trainer cannot be restarted for it"};
  if (!keeps_recipe(stretch.own_knobs, after) && keeps_recipe(stretch.own_knobs, stretch.knobs))
    return {default_lift(stretch), "it would change the recipe"};
  return {*changes};
} catch (const std::exception& error) {
  return {default_lift(stretch), error.what()};
} catch (...) {
  return {default_lift(stretch), "it threw"};
}

}  // namespace policies
}  // namespace supervise
