#pragma once

#include <string>
#include <vector>

#include "supervise/policy.h"

namespace supervise::policies {

/// The diagnosis's advice, corrected where a smaller batch is no cure: it is 1, or one sample has not fitted. Where a
/// smaller batch can change results, the advice says so.
std::string advice_for(const Diagnosis& diagnosis, const std::vector<Knob>& knobs);

}  // namespace supervise::policies
