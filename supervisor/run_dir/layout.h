// The names in a run directory. docs/format.md describes what each holds.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "checkpoint/store/folder.h"

namespace supervise::supervisor {

constexpr const char* journal_name = "events.jsonl";
constexpr const char* live_name = "live.json";
constexpr const char* lock_name = "lock";
constexpr const char* owners_name = "owners";
constexpr const char* attempts_name = "attempts";
constexpr const char* checkpoints_name = checkpoint::names::folder;
/// Holds the runs that were set aside.
constexpr const char* previous_name = "previous";
/// Holds the edited copies of a trainer's files, in a folder for each attempt whose name starts with the prefix.
constexpr const char* wrap_name = "wrap";
constexpr const char* wrap_attempt_prefix = "attempt-";
/// `supervise reset` makes this empty file, and a live supervisor deletes it to say that it has heard.
constexpr const char* reset_request_name = "supervise-reset-wanted";

// These are in an attempt's folder.
constexpr const char* samples_name = "samples.jsonl";
constexpr const char* log_tail_name = "tail.json";
/// Holds our copies of a trainer's checkpoints.
constexpr const char* kept_name = "kept";

/// Where an attempt keeps its ranks' output and error files.
inline std::filesystem::path attempt_folder(const std::filesystem::path& run_dir, std::int64_t attempt) {
  return run_dir / attempts_name / std::to_string(attempt);
}

}  // namespace supervise::supervisor
