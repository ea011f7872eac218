// Where a run's time went. It is estimated from samples, which are up to half a second apart.
#pragma once

#include <cstdint>
#include <vector>

#include "supervisor/launch/monitoring/run_record.h"

namespace supervise::supervisor {

/// An attempt is starting until `ready`. What it did until `kept` has lasted, and the rest was lost.
struct AttemptTimes {
  Seconds ready{};
  Seconds kept{};
};

struct TimeSpent {
  Seconds starting{};
  Seconds training{};  ///< All that a wrapped trainer does counts as training.
  Seconds evaluating{};
  Seconds saving{};
  Seconds lost{};        ///< On work that had to be done again.
  Seconds restarting{};  ///< From a failure until the next attempt was ready.
  std::int64_t lost_steps = 0;
  /// Restarts from a wrapped trainer's own checkpoint. Its start-up, and the work since it saved, pass for training.
  std::int64_t untimed_restarts = 0;
  bool presumed_from_start = false;  ///< An attempt counts as lost for want of a resume knob.
  std::vector<AttemptTimes> times;   ///< One for each attempt.

  /// What failures cost.
  [[nodiscard]] Seconds cost() const { return lost + restarting; }
  /// False if nearly all of the cost may lie in what was not timed.
  [[nodiscard]] bool cost_is_telling() const { return untimed_restarts == 0 || cost() >= Seconds(1); }
};

TimeSpent account_for(const RunRecord& record);

}  // namespace supervise::supervisor
