#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

namespace supervise::report {

/// The training loss as a log shows it, as in "loss 0.31" or "{'loss': 0.31}", in the order printed. Of a log that is
/// longer than `budget` bytes, only evenly spaced pieces are read.
std::vector<double> printed_loss(const std::filesystem::path& log, std::size_t budget);

}  // namespace supervise::report
