#pragma once

#include <sched.h>

#include <optional>

namespace supervise {

/// How many cores this thread may run on. Empty on a machine with more than a cpu_set_t holds.
inline std::optional<int> allowed_cores() {
  cpu_set_t allowed{};
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return std::nullopt;
  return CPU_COUNT(&allowed);
}

}  // namespace supervise
