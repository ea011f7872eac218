// Questions about paths. None throws: a path that cannot be examined counts as absent.
#pragma once

#include <algorithm>
#include <filesystem>

#include "policies/knobs/spelling.h"

namespace supervise::supervisor {

/// The status of what the path leads to, through any links.
inline std::filesystem::file_status status_of(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::status(path, ignored);
}

inline bool path_exists(const std::filesystem::path& path) { return exists(status_of(path)); }
inline bool is_file(const std::filesystem::path& path) { return is_regular_file(status_of(path)); }
inline bool is_folder(const std::filesystem::path& path) { return is_directory(status_of(path)); }

inline bool is_link(const std::filesystem::path& path) {
  std::error_code ignored;
  return is_symlink(path, ignored);
}

inline bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other) {
  std::error_code ignored;
  return equivalent(one, other, ignored);
}

/// Whether `path` is the folder or lies under it, judging by their spelling alone.
inline bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// The path in normal form, and without a slash at its end.
inline std::filesystem::path normal_path(const std::filesystem::path& path) {
  const std::filesystem::path normal = path.lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

/// The folder that holds the path, which is "." for a bare name.
inline std::filesystem::path parent_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

inline bool has_config_extension(const std::filesystem::path& path) {
  const std::string extension = policies::lower_case(path.extension().string());
  return extension == ".yaml" || extension == ".yml" || extension == ".json" || extension == ".toml";
}

}  // namespace supervise::supervisor
