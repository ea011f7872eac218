// What the user should do about a failure.
#pragma once

#include <string>
#include <string_view>

#include "policies/diagnosis/batch_sizes.h"
#include "supervise/diagnosis.h"

namespace supervise::policies {

/// What the output showed beyond the fields of a Diagnosis.
struct FailureContext {
  std::string message;  ///< The failure's own words, uncut, with the lines and the exceptions that went with them.
  BatchSizes batch_sizes = {};
};

/// Advice that fits the cause, the phase, the memory facts and the message.
std::string advise(const Diagnosis& diagnosis, const FailureContext& context);

/// The diagnosis's advice, corrected for a batch, named `batch`, that has since been found to be 1. Only the part on
/// how to need less memory changes, so what the message's figures or the user's signature gave is kept.
std::string advise_at_batch_of_one(const Diagnosis& diagnosis, std::string_view batch);

/// Whether the trouble lies outside the program and may pass: in a network, a server, a mount, or another process that
/// holds the device.
bool is_transient(Cause cause, const FailureContext& context);

}  // namespace supervise::policies
