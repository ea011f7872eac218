#pragma once

#include <filesystem>

namespace supervise::supervisor {

/// The folder of the Python package that was built or installed with this program or, for a program that embeds the
/// supervisor, with the `supervise` on PATH. Empty if there is none.
std::filesystem::path find_python_package();

}  // namespace supervise::supervisor
