#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/state/snapshot.h"
#include "supervise/worker.h"

namespace supervise::supervisor {

inline constexpr const char* untracked_data_position = "the data may start over: its position is not tracked";

/// Finds, from the StateHints of what is tracked, state that training depends on and that no snapshot holds.
/// Each function returns a reason for Worker::inexact(), or nothing.
class TrackingGaps {
 public:
  /// Create it when all state is tracked, and before any is restored.
  TrackingGaps(const std::vector<checkpoint::Tracked>& tracked, DerivedFromStep derived);

  [[nodiscard]] std::optional<std::string> data_position() const;
  /// A learning rate that has left its first value, with no scheduler tracked. It is reported once.
  [[nodiscard]] std::optional<std::string> scheduler();

 private:
  struct Rate {
    std::function<double()> now;
    double first;
  };

  bool lacks_data_position_;
  std::vector<Rate> watched_;
};

}  // namespace supervise::supervisor
