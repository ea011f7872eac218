// Frameworks that write into a new folder at each start. A restart is sent back to the folder of the checkpoint that
// it resumes from. A first attempt is left alone, and so is a restart from zero, which would overwrite what is there.
#pragma once

#include "supervisor/agent/wrap/frameworks/framework.h"

namespace supervise::supervisor {

void keep_hydra_folder(Preparation& attempt);
void keep_timm_folder(Preparation& attempt);

}  // namespace supervise::supervisor
