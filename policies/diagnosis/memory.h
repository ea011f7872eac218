#pragma once

#include <vector>

#include "policies/diagnosis/evidence.h"
#include "policies/diagnosis/log_reader.h"

namespace supervise::policies {

/// A SIGKILL is put down to memory once this share of the limit is in use.
constexpr double full_fraction = 0.95;

inline bool is_memory(Cause cause) { return cause == Cause::device_memory || cause == Cause::host_memory; }

/// The sizes that the message of a memory failure gives, and whether its stack is in a gather.
MemoryFacts memory_facts(const Clue& clue);

/// True if the last reading of host memory in the output, such as "RAM 63.7/64 GB", is at its limit.
bool shows_full_memory(std::string_view output);

/// True if use rose steadily through the attempt, rather than at its start or in a spike at its end.
bool is_leak(const std::vector<MemorySample>& history);

}  // namespace supervise::policies
