// Knobs and failures for the tests of policies.
#pragma once

#include "supervise/policy.h"

namespace supervise::policies {

using Changes = std::vector<Change>;

inline Knob batch(std::int64_t value) { return {"batch", Role::batch, value}; }
inline Knob accumulation(std::int64_t value) { return {"accumulation", Role::accumulation, value}; }
inline Knob ranks(std::int64_t value) { return {"ranks", Role::ranks, value}; }
inline Knob workers(std::int64_t value) {
  return {.name = "workers", .role = Role::loader_workers, .value = value, .floor = 0};
}
inline Knob micro_batch(std::int64_t value) {
  return {.name = "micro_batch", .role = Role::batch, .value = value, .keeps_global_batch = true};
}
inline const Knob eval_batch{"eval_batch", Role::eval_batch, 8};
inline const Knob local_eval{
    .name = "local_eval", .role = Role::local_eval, .value = 0, .floor = 0, .changes_results = true};
inline const Knob spans{.name = "spans", .role = Role::cap, .first = 200, .floor = 25, .changes_results = true};
inline const Knob slots{.name = "slots", .role = Role::slots, .value = 2, .floor = 0};

inline const Diagnosis host{.cause = Cause::host_memory, .phase = Phase::train};
inline const Diagnosis device{.cause = Cause::device_memory, .phase = Phase::train};
inline const Diagnosis killed{.cause = Cause::killed, .phase = Phase::train};
inline const Diagnosis crash{.cause = Cause::native_crash, .location = "fused.so"};

inline Diagnosis with(Diagnosis diagnosis, const MemoryFacts& memory, Phase phase = Phase::train) {
  diagnosis.memory = memory;
  diagnosis.phase = phase;
  return diagnosis;
}

}  // namespace supervise::policies
