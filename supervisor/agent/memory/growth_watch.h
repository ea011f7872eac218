#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "supervisor/base/system.h"
#include "supervisor/protocol/measurements.h"

namespace supervise::supervisor {

/// Notices memory that climbs to its limit over many steps, while there is still time for a snapshot. It goes by the
/// new highs that the pool sets, so any pace shows, and a pool that holds steady is left alone however full it is.
class GrowthWatch {
 public:
  enum class Outlook {
    calm,
    nearing,      ///< A few more rises would reach the limit.
    last_chance,  ///< The next one or two would.
  };

  /// `slots` is the part of the sample that can be given up. Anything but `calm` comes once for each rise.
  [[nodiscard]] Outlook on_sample(const PoolSample& sample, std::uint64_t slots, std::int64_t step, Time now);

 private:
  std::optional<std::int64_t> step_;
  std::int64_t least_ = 0;  ///< Held during that step. A spike within a step is not growth.
  std::deque<std::int64_t> highs_;
  std::uint64_t slots_ = 0;
  Time slots_settled_;
};

}  // namespace supervise::supervisor
