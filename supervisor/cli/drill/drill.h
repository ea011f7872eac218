#pragma once

#include <string>
#include <vector>

#include "supervise/options.h"

namespace supervise::drill {

/// Runs the job undisturbed, then with kills, then under each remedy, and prints how the runs compare. Returns 0 if it
/// resumes exactly, 1 if it does not or if a remedy breaks its promise to keep the recipe, and 2 if that cannot be
/// told. Throws Error.
int run_drill(const std::vector<std::string>& command, const Options& options);

}  // namespace supervise::drill
