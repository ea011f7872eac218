#pragma once

#include <filesystem>
#include <optional>

namespace supervise::supervisor {

/// The writer process: does the jobs that arrive on its standard input, one at a time, until that closes.
/// Being a process of its own, it can stall on a disk or crash in HDF5 without taking supervision with it.
/// Only the owner's writer commits and deletes, and it does so through the owner's `fence`.
int run_writer(const std::filesystem::path& run_dir, const std::optional<std::filesystem::path>& fence);

}  // namespace supervise::supervisor
