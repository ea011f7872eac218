// Single steps on knobs. Each respects floors, and keeps the global batch wherever there is an accumulation knob.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "supervise/policy.h"

namespace supervise::policies {

using Knobs = std::vector<Knob>;

/// The knobs after one step on those of the role, or nothing if none can move. A batch shrinks by about `factor`.
std::optional<Knobs> step(Knobs knobs, Role role, std::int64_t factor = 2);

/// The knobs after every step that the role has left.
Knobs exhaust(Knobs knobs, Role role);

/// The knobs that give the same global batch on `nodes` as these give on `planned`, if there are any. No rank's batch
/// grows, since it might not fit.
std::optional<Knobs> for_other_nodes(Knobs knobs, std::int64_t planned, std::int64_t nodes);

/// Whether the global batch survives a change of the batch or the ranks.
bool keeps_global_batch(const Knobs& knobs);

const Knob* find_knob(const Knobs& knobs, std::string_view name);

/// What turns `before` into `after`.
std::vector<Change> changes_between(const Knobs& before, const Knobs& after);

}  // namespace supervise::policies
