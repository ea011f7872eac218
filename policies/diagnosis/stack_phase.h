#pragma once

#include <string_view>

#include "policies/diagnosis/stack.h"
#include "policies/diagnosis/text/table.h"
#include "supervise/diagnosis.h"

namespace supervise::policies {

/// data/frames.txt, which explains the degrees.
const Table& built_in_frames();

struct StackPhase {
  Phase sure = Phase::unknown;
  Phase plain = Phase::unknown;
  Phase weak = Phase::unknown;
};

/// What a stack, which may be null, and its message show of the phase.
StackPhase phase_shown_by(const Stack* stack, std::string_view message);

/// Ray prints no stack for a task that it killed for memory, but lists the largest processes by the function that each
/// is running. This is the phase of the first.
StackPhase phase_of_largest_task(std::string_view listing);

}  // namespace supervise::policies
