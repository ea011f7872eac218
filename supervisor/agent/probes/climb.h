#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <optional>

#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// Follows the bytes that are left under a memory limit, and tells when to look again and when it is too late for
/// anything but ending the job. It reads no clock and no file.
class Climb {
 public:
  void add(Time now, std::uint64_t left);

  /// So short that the limit cannot be reached unseen.
  [[nodiscard]] Duration pause() const;
  /// Whether memory is about to run out. The answer comes as late as is safe, since the climb may yet stop.
  [[nodiscard]] bool doomed(std::uint64_t limit);

 private:
  struct Look {
    Time time;
    double left = 0;
  };

  /// How much less is left than a reaction time ago.
  [[nodiscard]] double latest_drop() const;

  std::deque<Look> looks_;
  double survived_ = std::numeric_limits<double>::infinity();  ///< The least that the job had left and lived.
  Look record_{.left = std::numeric_limits<double>::infinity()};
  std::optional<double> first_at_brink_;  ///< What was left when it first came very near.
};

}  // namespace supervise::supervisor
