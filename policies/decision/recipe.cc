#include "policies/decision/recipe.h"

#include <fmt/format.h>

#include <algorithm>

#include "policies/decision/remedies.h"

namespace supervise::policies {
namespace {

bool changes_global_batch(const Knobs& before, const Knobs& after) {
  if (std::ranges::any_of(after, &Knob::keeps_global_batch)) return false;
  return global_batch(before) != global_batch(after);
}

std::string usual_caveat(Role role) {
  switch (role) {
    case Role::local_eval:
      return "each rank evaluates only its own share, which can change the metric";
    case Role::cap:
      return "the cap may leave part of a sample out";
    default:
      return "the trainer's results depend on it";
  }
}

std::string show(const Knob& knob) {
  if (is_switch(knob.role)) return knob.value.value_or(0) != 0 ? "on" : "off";
  return knob.value ? std::to_string(*knob.value) : "none";
}

}  // namespace

bool is_factor_of_global_batch(Role role) {
  return role == Role::batch || role == Role::accumulation || role == Role::ranks;
}

long double global_batch(const Knobs& knobs) {
  long double product = 1;
  for (const Role role : {Role::batch, Role::accumulation, Role::ranks}) {
    const auto knob = std::ranges::find_if(knobs, [&](const Knob& each) { return each.role == role && each.value; });
    if (knob != knobs.end()) product *= static_cast<long double>(knob->value.value_or(1));
  }
  return product;
}

std::vector<ResultChange> result_changes(const Knobs& before, const Knobs& after) {
  const bool other_global_batch = changes_global_batch(before, after);
  std::vector<ResultChange> changes;
  for (const Knob& knob : after) {
    const Knob* const old = find_knob(before, knob.name);
    if (old == nullptr || old->value == knob.value) continue;
    std::string why;
    if (other_global_batch && is_factor_of_global_batch(knob.role)) {
      const bool accumulates = std::ranges::count(after, Role::accumulation, &Knob::role) > 0;
      why = accumulates ? "the global batch changes" : "no accumulation knob keeps the global batch";
      if (knob.changes_results && !knob.caveat.empty()) why += "; " + knob.caveat;
    } else if (knob.changes_results) {
      why = knob.caveat.empty() ? usual_caveat(knob.role) : knob.caveat;
    }
    if (!why.empty()) changes.push_back({knob.name, describe_change(*old, knob), std::move(why)});
  }
  return changes;
}

std::string describe_change(const Knob& before, const Knob& after) {
  return fmt::format("{}: {} -> {}", label_of(after), show(before), show(after));
}

std::vector<FirstRemedy> first_remedies(const Knobs& knobs) {
  std::vector<FirstRemedy> remedies;
  for (const Role role :
       {Role::batch, Role::cap, Role::eval_batch, Role::local_eval, Role::loader_workers, Role::ranks}) {
    if (const auto after = step(knobs, role)) remedies.push_back({role, *after, result_changes(knobs, *after)});
  }
  return remedies;
}

}  // namespace supervise::policies
