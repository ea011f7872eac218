#pragma once

#include <string>
#include <vector>

#include "supervise/policy.h"

namespace supervise::policies {

/// The diagnosis's advice, corrected where a smaller batch is no cure: it is 1, or one sample has not fitted.
std::string advice_for(const Diagnosis& diagnosis, const std::vector<Knob>& knobs);

}  // namespace supervise::policies
