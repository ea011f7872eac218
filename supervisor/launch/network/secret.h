// What a node must know to join a run: SUPERVISE_SECRET, or else the file `secret` in the run directory.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace supervise::supervisor {

/// Throws Error if it is too short to be safe.
std::optional<std::string> secret_in_environment();

/// For the run directory's owner. It creates the file if need be. Throws Error or std::system_error.
std::string establish_secret(const std::filesystem::path& run_dir);

/// For the other nodes. Throws std::runtime_error while the file cannot be read.
std::string read_secret(const std::filesystem::path& run_dir);

}  // namespace supervise::supervisor
