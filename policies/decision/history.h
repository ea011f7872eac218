// Views of a run's history.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "policies/decision/remedies.h"
#include "supervise/policy.h"

namespace supervise::policies {

/// The earlier failures since the run was last started by hand or by a scheduler.
std::span<const PastFailure> failures_since_start(const Situation& situation);

/// The earlier failures after which the run has made no progress.
std::span<const PastFailure> failures_without_progress(const Situation& situation);

/// A failure, and the value that each of the present knobs had in it.
struct FailedConfig {
  Diagnosis diagnosis;
  Knobs knobs;
};

/// Those of failures_without_progress() that match, and then the current one. The first of them has the knobs from
/// before any of their remedies.
std::vector<FailedConfig> failed_configs(const Situation& situation,
                                         const std::function<bool(const Diagnosis&)>& matches);

/// Whether two failures have one cause and, if that is an error in the program, are the same error.
bool is_same_error(const Diagnosis& one, const Diagnosis& other);

/// Whether the last failure was this one too, and nothing shows that the run has since got further. A wrapped trainer
/// that starts from zero and runs for long seems to make progress each time, and must not be restarted for ever.
bool repeats_last_failure(const Situation& situation);

}  // namespace supervise::policies
