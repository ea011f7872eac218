#pragma once

#include <toml++/toml.h>

#include <string>

namespace supervise::supervisor {

/// Parses TOML. Throws toml::parse_error, also for a dotted key of more than 32 parts.
toml::table parse_toml(const std::string& text);

}  // namespace supervise::supervisor
