#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string_view>

namespace supervise::supervisor {

/// Gives the file new contents in one step, so that no reader sees a part. It is not synced. Throws Error.
void replace_file(const std::filesystem::path& path, std::string_view text, mode_t mode);

}  // namespace supervise::supervisor
