#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace supervise::supervisor {

/// The file's text as UTF-8 with no byte-order mark, also if it was saved as UTF-16. Throws Error if it cannot be
/// read or holds more than `max_bytes` bytes.
std::string read_text_file(const std::filesystem::path& file, std::size_t max_bytes = std::size_t{256} << 20U);

}  // namespace supervise::supervisor
