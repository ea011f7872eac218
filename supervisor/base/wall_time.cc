#include "supervisor/base/wall_time.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <ctime>

namespace supervise::supervisor {

std::string timestamp(WallTime time) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t since_epoch = WallClock::to_time_t(whole);
  std::tm utc{};
  ::gmtime_r(&since_epoch, &utc);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", &utc);
  return fmt::format("{}.{:03}Z", text.data(), (time - whole) / std::chrono::milliseconds(1));
}

std::optional<WallTime> parse_timestamp(const std::string& text) {
  std::tm utc{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &utc);
  // The clock counts nanoseconds, and so holds few centuries.
  if (rest == nullptr || utc.tm_year < 70 || utc.tm_year > 300) return std::nullopt;
  const std::string_view fraction = rest;
  unsigned thousandths = 0;
  if (fraction.size() > 3 && fraction[0] == '.') std::from_chars(&fraction[1], &fraction[3] + 1, thousandths);
  return WallClock::from_time_t(::timegm(&utc)) + std::chrono::milliseconds(thousandths);
}

}  // namespace supervise::supervisor
