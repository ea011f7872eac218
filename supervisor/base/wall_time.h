// The time of day, for people and for files. Timeouts use the steady Clock of system.h.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace supervise::supervisor {

using WallClock = std::chrono::system_clock;
using WallTime = WallClock::time_point;

/// In UTC, as in "2025-03-01T07:48:33.120Z".
std::string timestamp(WallTime time = WallClock::now());
std::optional<WallTime> parse_timestamp(const std::string& text);

}  // namespace supervise::supervisor
