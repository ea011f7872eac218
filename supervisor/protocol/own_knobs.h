// The names of the knobs that the supervisor offers itself. The journal stores them.
#pragma once

#include <array>

namespace supervise::supervisor::own_knob {

constexpr const char* ranks = "ranks";
constexpr const char* slots = "slots";
constexpr const char* open_files = "open_files";
constexpr const char* expandable_segments = "expandable_segments";

inline constexpr std::array all{ranks, slots, open_files, expandable_segments};

}  // namespace supervise::supervisor::own_knob
