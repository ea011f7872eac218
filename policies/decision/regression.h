// A remedy is an experiment, and can break the trainer: it may refuse a new option, or crash with no loader workers.
// These functions find such remedies in a run's history, so that they are undone and not tried again.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "policies/decision/remedies.h"
#include "supervise/policy.h"

namespace supervise::policies {

/// A remedy whose first attempt ended in an error that the run had not shown before, and made no progress.
struct Regression {
  std::size_t remedied = 0;  ///< The failure that the remedy was for, as an index into the history.
  Knobs lowered;             ///< The knobs that the remedy lowered, with their new values.
  std::string change;        ///< The same in words, such as "--workers: 2 -> 0".
  std::string error;         ///< The error's summary.
  bool is_current = false;   ///< It is the failure that is being decided on.

  /// Whether these knobs go at least as far as the remedy did.
  [[nodiscard]] bool recurs_with(const Knobs& knobs) const;
};

/// Oldest first. An error that follows two different remedies is the program's own, so it counts only the first time.
std::vector<Regression> find_regressions(const Situation& situation);

}  // namespace supervise::policies
