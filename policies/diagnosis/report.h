#pragma once

#include "policies/diagnosis/root_cause.h"
#include "supervise/diagnosis.h"

namespace supervise::policies {

/// Turns a root cause into a Diagnosis, with everything that the output tells.
Diagnosis describe(const RootCause& root_cause);

/// Sets the advice, from the diagnosis as it now stands. The advice of the user's own signature comes first.
void add_advice(const RootCause& root_cause, Diagnosis& diagnosis);

/// Whether the failure is a timeout while waiting for other ranks, so that the rank that reports it is not the stuck
/// one.
bool only_waited(const Clue& clue);

}  // namespace supervise::policies
