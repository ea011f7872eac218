// Single steps on knobs. Each respects floors, and keeps the global batch wherever there is an accumulation knob.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "supervise/policy.h"

namespace supervise::policies {

using Knobs = std::vector<Knob>;

/// Whether knobs of this role are off at 0, and save memory at 1.
bool is_switch(Role role);

/// The knobs after one step on those of the role, or nothing if none can move. A batch shrinks by about `factor`.
std::optional<Knobs> step(Knobs knobs, Role role, std::int64_t factor = 2);

/// The knobs that give the same global batch on `nodes` as these give on `planned`, if there are any. No rank's batch
/// grows, since it might not fit.
std::optional<Knobs> for_other_nodes(Knobs knobs, std::int64_t planned, std::int64_t nodes);

const Knob* find_knob(const Knobs& knobs, std::string_view name);

/// Whether the knob's value takes at least as much memory as the other's.
bool needs_as_much(const Knob& knob, const Knob& other);

/// The knobs after the changes. Changes to knobs that are not among them are left out.
Knobs with_changes(Knobs knobs, const std::vector<Change>& changes);

/// What turns `before` into `after`.
std::vector<Change> changes_between(const Knobs& before, const Knobs& after);

}  // namespace supervise::policies
