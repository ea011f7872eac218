// A run directory may be a folder of the user's, or the one that the trainer writes to. So the run's files are known
// one by one, by their names, and a folder such as checkpoints/ is never moved or deleted as a whole.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {

/// The Hugging Face adapter keeps a tokenizer in the run directory for exports, once for all checkpoints.
bool is_tokenizer_archive(std::string_view name);

/// The files that have the names of a run's record and checkpoints, relative to `run_dir`. The journal comes last.
/// Throws std::system_error.
std::vector<std::filesystem::path> run_files(const std::filesystem::path& run_dir);

/// For a folder that has no lock file of ours: a file that has one of our names, though no run has written it.
/// Throws Error for the journal of a newer release, and std::system_error.
std::optional<std::filesystem::path> foreign_file(const std::filesystem::path& run_dir);

/// Moves the run's files to a new folder in previous/, and returns it, relative to `run_dir`. It is empty if there is
/// no run. Throws std::system_error.
std::optional<std::filesystem::path> set_aside(const std::filesystem::path& run_dir);
/// Whether a crash has cut set_aside() short. Calling that again completes it.
bool is_partly_set_aside(const std::filesystem::path& run_dir);

}  // namespace supervise::supervisor
