// Values as flags and config files give them. Each function throws Error, with a hint.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include "supervise/options.h"

namespace supervise::supervisor {

/// "512M", "1.5GiB", "2g" or a number of bytes. Every unit is a power of 1024, as in Docker and Slurm.
std::uint64_t parse_size(std::string_view text);

/// "500ms", "30s", "5m", "1h30m" or a number of seconds.
std::chrono::milliseconds parse_duration(std::string_view text);

/// A number of steps, a duration with its unit, or "auto".
Interval parse_interval(std::string_view text);

/// "4", or an elastic range such as "2:4".
void read_nodes(std::string_view text, Cluster& cluster);

}  // namespace supervise::supervisor
