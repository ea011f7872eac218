// Quantities as people say them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace supervise::supervisor {

using Seconds = std::chrono::duration<double>;

/// As in "0.4 s", "12 min 5 s" or "3 d 4 h".
std::string time_in_words(Seconds time);
/// As in "41.5 steps/s" or "2.3 s/step".
std::string speed_in_words(double steps_per_second);
/// As in "1 restart" or "2 restarts".
std::string counted(std::int64_t count, std::string_view noun);

}  // namespace supervise::supervisor
