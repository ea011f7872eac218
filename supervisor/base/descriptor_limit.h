// The limit on this process's open files. At that limit things fail without a word: the kernel drops the descriptors
// that a message carries, a connection is never accepted, and /proc seems empty. So a run ends a little before it.
#pragma once

#include "supervise/error.h"

namespace supervise::supervisor {

/// The soft limit.
int descriptor_limit();

/// Whether only a few descriptors are left. It takes two system calls, and opens nothing.
bool is_short_of_descriptors();

Error out_of_descriptors();

}  // namespace supervise::supervisor
