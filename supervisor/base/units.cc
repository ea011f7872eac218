#include "supervisor/base/units.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace supervise::supervisor {

std::string time_in_words(Seconds time) {
  const double seconds = std::clamp(time.count(), 0.0, 1e12);
  if (seconds > 0 && seconds < 0.095) return fmt::format("{:.0f} ms", std::ceil(seconds * 1000));
  if (seconds > 0 && seconds < 9.95) return fmt::format("{:.1f} s", seconds);
  const auto pair = [](std::int64_t count, int in_large, const char* large, const char* small) {
    return fmt::format("{} {}", count / in_large, large) +
           (count % in_large == 0 ? "" : fmt::format(" {} {}", count % in_large, small));
  };
  const std::int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return pair(whole, 60, "min", "s");
  return whole < 86400 ? pair(whole / 60, 60, "h", "min") : pair(whole / 3600, 24, "d", "h");
}

std::string speed_in_words(double steps_per_second) {
  if (steps_per_second < 1) return time_in_words(Seconds(1 / steps_per_second)) + "/step";
  return fmt::format("{:.{}f} steps/s", steps_per_second, steps_per_second < 100 ? 1 : 0);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace supervise::supervisor
