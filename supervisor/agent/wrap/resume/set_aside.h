// A trainer that picks its own checkpoint can pass one over only if it does not see it. Such a checkpoint is moved into
// the folder .set-aside/ beside it, which costs a rename and deletes nothing.
#pragma once

#include <string>
#include <vector>

#include "supervisor/agent/wrap/resume/inventory.h"

namespace supervise::supervisor {

/// For one attempt, hides what the trainer would otherwise take in place of the inventory's choice.
void hide_for_attempt(const Inventory& inventory, const LaunchRequest& request, std::vector<std::string>& warnings);

/// Undoes that. A checkpoint whose name the trainer has used again meanwhile stays in .set-aside/.
void put_back(const LaunchRequest& request);

/// Sees that a new run starts over: moves the checkpoints of the run before it away from a trainer that would resume
/// from them, or else warns of them. `fresh` tells that the user asked for it with --fresh.
void start_over(const Inventory& inventory, const LaunchRequest& request, bool fresh, bool dry,
                std::vector<std::string>& warnings);

}  // namespace supervise::supervisor
