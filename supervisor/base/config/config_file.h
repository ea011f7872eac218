#pragma once

#include <filesystem>

#include "supervise/options.h"

namespace supervise::supervisor {

/// Reads a TOML file, as docs/config.md describes it. Settings that it leaves out stay as they are, and its knobs and
/// signatures are added. Throws Error, naming the file and line, and then leaves `into` unchanged.
void read_config(const std::filesystem::path& file, Options& into);

}  // namespace supervise::supervisor
