#pragma once

#include <algorithm>

#include "policies/decision/decide.h"
#include "policies/decision/remedies.h"

namespace supervise::policies {

/// Plays the supervisor's part: it journals each failure, and applies each decision.
struct SimulatedRun {
  std::vector<Knob> knobs;
  int max_restarts = 8;
  bool adapt = true;
  Policy own = {};
  std::vector<PastFailure> history = {};
  bool keep_recipe = false;

  Decision fail(const Diagnosis& diagnosis, bool made_progress = false) {
    Decision decision = decide({diagnosis, made_progress, knobs, history, adapt, {}, keep_recipe}, max_restarts, own);
    history.push_back({diagnosis, made_progress, knobs, decision});
    knobs = with_changes(knobs, decision.changes);
    return decision;
  }

  /// -1 for a knob that is unset.
  std::int64_t operator[](std::string_view name) const { return find_knob(knobs, name)->value.value_or(-1); }
};

}  // namespace supervise::policies
