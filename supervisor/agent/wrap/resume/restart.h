// The part of preparing an attempt that concerns the trainer's own checkpoints.
#pragma once

#include "supervisor/agent/wrap/frameworks/framework.h"
#include "supervisor/agent/wrap/resume/inventory.h"

namespace supervise::supervisor {

/// Settles which checkpoint the attempt resumes from. It comes before the frameworks' own preparation, which may
/// overrule it. Throws Error if that cannot be told.
void choose_checkpoint(const Inventory& inventory, Preparation& attempt);

/// Then tells the trainer, protects what the attempt could destroy, and fills in what the launch says of all that.
/// Throws Error.
void arrange_resume(const Inventory& inventory, Preparation& attempt, AttemptPlan& launch);

}  // namespace supervise::supervisor
