#pragma once

#include <string>

namespace supervise::supervisor {

/// Rewrites the stack that a crashed Worker printed with readable function names, from its modules' symbol tables.
/// The dying process can do neither: both need a heap that it can trust.
std::string name_stack_frames(std::string output);

}  // namespace supervise::supervisor
