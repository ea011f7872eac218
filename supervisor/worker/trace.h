// In a drill, the ranks write down what each update trains on, so that a run under a remedy can be compared with one
// without. The trace is a file of JSON lines, to which every rank appends:
//
//   {"step": 7, "rank": 0, "samples": [12, 3]}     the rank's share of update 7, as indices into the data set
//   {"step": 7, "rank": 0, "rates": [0.001]}       the learning rates of that update (python/supervise/_trace.py)
#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <vector>

#include "checkpoint/io/descriptor.h"
#include "supervise/sampler.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// Names the trace. It is set only in a drill.
constexpr const char* trace_variable = "SUPERVISE_TRACE";

/// Does nothing outside a drill. Fillers are left out, since they count for nothing.
inline void trace_samples(std::int64_t step, int rank, const Batch& batch) {
  static const auto path = environment(trace_variable);
  if (!path) return;
  std::vector<std::int64_t> samples;
  for (const MicroBatch& part : batch) {
    if (part.weight > 0) samples.insert(samples.end(), part.samples.begin(), part.samples.end());
  }
  const Descriptor file(
      checked(::open(path->c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), "write " + *path));
  write_all(file.get(),
            fmt::format("{{\"step\": {}, \"rank\": {}, \"samples\": [{}]}}\n", step, rank, fmt::join(samples, ", ")));
}

}  // namespace supervise::supervisor
