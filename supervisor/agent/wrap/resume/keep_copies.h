// A trainer that starts from zero overwrites its checkpoints or rotates them away, so copies are kept first.
#pragma once

#include <string>
#include <vector>

#include "supervisor/agent/wrap/resume/inventory.h"

namespace supervise::supervisor {

/// Copies the newest checkpoint of each series into the run directory, unless a better copy is there, and deletes the
/// copies that this outdates. Returns all that are then kept, and adds to `notes` where they are.
/// Throws Error if a copy cannot be made.
std::vector<KeptCopy> keep_copies(const Inventory& inventory, const std::filesystem::path& run_dir,
                                  std::vector<std::string>& notes);

}  // namespace supervise::supervisor
