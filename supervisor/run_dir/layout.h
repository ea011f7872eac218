#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace supervise::supervisor {

constexpr const char* attempts_name = "attempts";
/// `supervise reset` makes this empty file, and a live supervisor deletes it to say that it has heard.
constexpr const char* reset_request_name = "supervise-reset-wanted";

/// Where an attempt keeps its ranks' output and error files.
inline std::filesystem::path attempt_folder(const std::filesystem::path& run_dir, std::int64_t attempt) {
  return run_dir / attempts_name / std::to_string(attempt);
}

}  // namespace supervise::supervisor
