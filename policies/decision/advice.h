#pragma once

#include <string>
#include <vector>

#include "supervise/policy.h"

namespace supervise::policies {

/// The diagnosis's advice, corrected by what only the knobs show: a batch of 1 cannot be lowered.
std::string advice_for(const Diagnosis& diagnosis, const std::vector<Knob>& knobs);

}  // namespace supervise::policies
