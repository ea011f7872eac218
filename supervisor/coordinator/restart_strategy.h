#pragma once

#include <optional>

#include "supervisor/coordinator/committer.h"

namespace supervise::supervisor {

/// A wrapped trainer that has lived so long has most likely got somewhere.
constexpr Duration long_life = std::chrono::minutes(10);

/// What a restart means for this run, which depends on whose checkpoints it resumes from: ours, once the trainer has
/// linked a Worker in any attempt, or else the trainer's own.
class RestartStrategy {
 public:
  virtual ~RestartStrategy() = default;

  /// Whether the attempt that has just ended got further than any before it.
  [[nodiscard]] virtual bool made_progress(const AttemptResult& result) const = 0;
  /// Advice that comes ahead of the diagnosis's own. It may be empty.
  [[nodiscard]] virtual std::string advice(const Situation& situation) const = 0;
  /// Marks the point that the run would resume from as one never to use.
  virtual void roll_back(const AttemptResult& result, event::Failure& failure) = 0;
  /// Tells the user where the next attempt begins. `failure` is the one that it follows, if any.
  virtual void announce(const AttemptPlan& plan, const std::optional<PastFailure>& failure) const = 0;
};

std::unique_ptr<RestartStrategy> restart_strategy(Run& run, Committer& committer);

}  // namespace supervise::supervisor
