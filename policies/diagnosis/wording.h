// Causes, signals and sizes in words.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "supervise/diagnosis.h"

namespace supervise::policies {

std::string_view summary_of(Cause cause);

/// As in "SIGKILL".
std::string signal_name(int signal);
/// As in "29.1 GiB".
std::string size_in_words(std::uint64_t bytes);

}  // namespace supervise::policies
