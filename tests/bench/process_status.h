#pragma once

#include <malloc.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <string_view>

namespace supervise::checkpoint {

inline std::uint64_t status_bytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  std::uint64_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kib;
  }
  return kib << 10;
}

/// Returns the resident bytes from which the new peak starts.
inline std::uint64_t reset_peak_memory() {
  ::malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
  return status_bytes("VmRSS:");
}

inline std::uint64_t peak_memory_above(std::uint64_t resident) {
  return std::max(status_bytes("VmHWM:"), resident) - resident;
}

}  // namespace supervise::checkpoint
