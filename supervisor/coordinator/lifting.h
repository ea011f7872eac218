#pragma once

#include <optional>
#include <vector>

#include "supervisor/coordinator/attempt.h"
#include "supervisor/coordinator/knob_set.h"

namespace supervise::supervisor {

/// Takes remedies back during one attempt, when the policy or the user says so.
///
/// All ranks first take a snapshot of the same step. If every knob that changes can do so in place, they go on from it
/// with the new values. Otherwise they leave, and the next attempt starts from it.
class Lifting {
 public:
  Lifting(Run& run, const KnobSet& knobs, Attempt& attempt)
      : run_(run), knobs_(knobs), attempt_(attempt), start_(run.now) {}

  /// Call it after each report. With `reset_wanted`, it lifts every remedy as soon as no step would be lost.
  void advance(bool reset_wanted);
  /// Once the attempt is over: if the ranks left for a lift, journals that and returns it.
  [[nodiscard]] std::optional<Reconfiguration> conclude();

 private:
  struct Lift {
    std::vector<Change> changes;
    bool by_user = false;
    bool in_place = false;
  };
  struct Mark {
    Time time;
    std::int64_t step = 0;
  };

  [[nodiscard]] std::vector<Change> ask_policy(const RankPulse& pulse, bool may_restart);
  [[nodiscard]] bool can_restart() const;
  void record(std::int64_t step);

  Run& run_;
  const KnobSet& knobs_;
  Attempt& attempt_;
  const Time start_;
  Duration start_up_{};
  std::optional<Mark> since_;  ///< The beginning of the good stretch.
  Time last_asked_;
  std::optional<Lift> under_way_;
  bool has_warned_ = false;
};

}  // namespace supervise::supervisor
