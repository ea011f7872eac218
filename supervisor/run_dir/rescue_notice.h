#pragma once

#include <optional>
#include <string>

#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

/// Such as "rank 0 ran out of memory in step 37, and did the batch again in 2 pieces".
std::string describe(const event::Rescued& rescue);

/// What to tell the user about the run's latest rescue. After the first few, ever fewer are mentioned.
std::optional<std::string> describe_rescue(const History& history);

}  // namespace supervise::supervisor
