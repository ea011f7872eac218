#pragma once

#include <filesystem>
#include <optional>

#include "supervisor/protocol/measurements.h"

namespace supervise::supervisor {

/// Returns nothing if the file system does not tell.
std::optional<DiskSpace> measure_disk(const std::filesystem::path& run_dir);

}  // namespace supervise::supervisor
