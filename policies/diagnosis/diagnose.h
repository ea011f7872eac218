// Works out why an attempt failed, from the Evidence that the supervisor collected. It does so in four steps:
//
//   1. A LogReader (log_reader.h) reads each rank's output. It follows the training's position and any stack traces,
//      and looks each line up in the signatures (data/signatures/). A line that matches becomes a Clue, with a cause
//      and a weight. How the rank and its children ended adds further clues.
//   2. find_root_cause() (root_cause.h) drops the clues that the program survived, and takes the heaviest of the rest.
//   3. diagnose() compares the ranks. When one rank dies the others lose their peer, so it blames the earliest failure
//      that is not merely such a consequence. The kernel's OOM counts can then turn a plain SIGKILL into a lack of
//      memory.
//   4. describe() (report.h) and advise() (advice.h) put the result into words.
//
// An Explainer (explain.h) does the same for a saved log, without step 3.
#pragma once

#include <vector>

#include "policies/diagnosis/evidence.h"
#include "supervise/diagnosis.h"

namespace supervise::policies {

/// Finds the root cause of a failed attempt, and the rank where it struck.
Diagnosis diagnose(const Evidence& evidence, const std::vector<Signature>& extra_signatures = {});

/// Throws std::invalid_argument, saying what is wrong, unless the signature's pattern compiles.
void validate(const Signature& signature);

}  // namespace supervise::policies
