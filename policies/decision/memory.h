// The search for knobs with which a run fits in memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "policies/decision/history.h"
#include "policies/decision/regression.h"

namespace supervise::policies {

struct Remedy {
  Knobs knobs;
  std::string description;  ///< Such as "a smaller batch".
  bool cuts_ranks = false;
};

/// What a policy must not propose.
struct Restrictions {
  bool keep_recipe = false;  ///< Nothing that can change results.
  std::vector<Regression> regressions = {};

  [[nodiscard]] bool allow(const Knobs& from, const Knobs& to) const;
  /// The knobs after every step that the role has left and that is allowed.
  [[nodiscard]] Knobs lower_to_floor(Knobs knobs, Role role) const;
};

/// A step on the knobs of this role, in a few words.
std::string describe_remedy(Role role);

/// What to try after these failures, oldest first, or nothing if no knob is left. It never proposes knobs that need
/// as much memory as some that have failed, so the search ends. On the `last_chance` it tries everything at once.
std::optional<Remedy> next_memory_remedy(const std::vector<FailedConfig>& failed, const Restrictions& restrictions = {},
                                         bool last_chance = false);

}  // namespace supervise::policies
