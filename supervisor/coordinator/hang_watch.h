#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "policies/diagnosis/evidence.h"
#include "supervisor/base/system.h"
#include "supervisor/protocol/measurements.h"

namespace supervise::supervisor {

/// Decides when one attempt has hung. A Worker is watched by its heartbeats; a wrapped program by its output, and only
/// if the user gave a timeout. A pool that is starting up and working, or is under a debugger, is left alone.
/// A Worker's start-up ends with restore().
class HangWatch {
 public:
  HangWatch(std::optional<std::chrono::milliseconds> timeout, Time now);

  void on_sample(const PoolSample& sample, Time now);
  [[nodiscard]] std::optional<policies::Finding> on_tick(const Vitals& vitals, Time now);
  /// One stuck rank stalls them all. It is the frozen one; else, of those whose stack is not in a collective, the one
  /// that is behind the rest or in another place than the rest. Nothing if no rank stands out.
  [[nodiscard]] std::optional<int> stuck_rank(const std::vector<policies::RankEvidence>& ranks) const;
  /// The one Worker that has done fewer steps than all others. A trainer that starts its own ranks shows no more.
  [[nodiscard]] std::optional<int> rank_behind() const;
  /// Silence up to now is not the pool's fault.
  void excuse(Time now) { last_life_ = now; }

 private:
  void observe(const Vitals& vitals, Time now);
  [[nodiscard]] std::optional<Duration> allowance() const;
  /// Whether the hook sees a trainer with no Worker train.
  [[nodiscard]] bool is_observed() const;
  [[nodiscard]] bool starting() const;

  std::optional<Duration> timeout_;
  Time start_;
  Time last_life_;
  Time last_beat_;
  Vitals seen_;
  PoolSample sample_;
  std::optional<int> frozen_rank_;  ///< When the hang was found.
  Phase phase_ = Phase::startup;
  std::map<Phase, Duration> longest_gap_;
  Time last_output_;
  int bursts_ = 0;  ///< Ticks at which there was new output.
  bool beaten_ = false;
};

}  // namespace supervise::supervisor
