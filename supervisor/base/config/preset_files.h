#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "policies/presets/preset.h"

namespace supervise::supervisor {

/// Whether --preset is given a file, rather than the name of one that is known.
inline bool is_preset_file(const std::string& given) { return given.ends_with(".toml"); }
/// Throws Error.
policies::Preset read_preset(const std::filesystem::path& file);

/// The user's own, from the folder supervise/presets of their configuration, and then those that are compiled in. A
/// trainer gets the first that has a matching marker. Throws Error.
std::vector<policies::Preset> known_presets();
/// Each name once.
std::vector<std::string> preset_names(const std::vector<policies::Preset>& presets);
const std::vector<policies::Preset>& built_in_presets();

}  // namespace supervise::supervisor
