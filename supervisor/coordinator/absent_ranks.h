#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

struct AbsentRanks {
  std::vector<int> ranks;
  std::string evidence;
};

/// Finds the ranks that others wait for in a collective, from how many each has begun. A rank that has given no
/// answer is absent too, if the others wait in the same place. One that waits in another group is not to blame.
std::optional<AbsentRanks> find_absent_ranks(const std::map<int, from_rank::Collectives>& answers, int ranks);

}  // namespace supervise::supervisor
