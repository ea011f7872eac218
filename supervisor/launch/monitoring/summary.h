// What a run survived, what that cost, and how to avoid it next time.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "supervisor/launch/monitoring/time_spent.h"
#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

std::map<Cause, std::int64_t> failures_by_cause(const History& history);

/// Such as "3 failures (2 host-memory, 1 hang)".
std::string describe_failures(const History& history);
/// Empty if there were none.
std::string describe_rescues(const History& history);
/// Of RunStatus::adaptation_cost.
std::string describe_adaptation_cost(double share);

/// What failures cost beyond TimeSpent::cost(). Empty if nothing.
std::string describe_untimed(const TimeSpent& spent);

/// Such as "about 12 s of 5 min (4%), with 7 steps done again".
std::string describe_cost(const RunRecord& record, const TimeSpent& spent);

/// The adapted knobs as the user would set them, such as "--batch-size 16 --grad-accum 2". Empty if there are none.
std::string describe_next_time(const History& history);

/// All three, as a message. Empty if the run survived nothing.
std::string closing_summary(const History& history, const RunRecord& record);

}  // namespace supervise::supervisor
