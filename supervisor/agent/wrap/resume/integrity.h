// Telling a trainer's complete checkpoint from one that it died writing.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace supervise::supervisor {

/// What is wrong with a checkpoint, a file or a folder, or nothing if it looks whole. It reads only the ends of large
/// files. `needs` are as in a resume knob, with RANK standing for each of `ranks`. A format that cannot be checked is
/// compared with `before`, an earlier checkpoint of the same kind, if there is one.
std::optional<std::string> find_damage(const std::filesystem::path& checkpoint, const std::vector<std::string>& needs,
                                       std::int64_t ranks, const std::optional<std::filesystem::path>& before);

/// The paths that match a shell pattern.
std::vector<std::filesystem::path> glob(const std::string& pattern);
/// Makes a path match only itself in a pattern.
std::string escape_for_glob(const std::string& path);

}  // namespace supervise::supervisor
