#pragma once

#include "supervisor/coordinator/run.h"

namespace supervise::supervisor {

/// How an Attempt deals with the trainer, which depends on what the trainer tells us. Every attempt begins in
/// ObservedMode, and changes to LinkedMode when a Worker joins. The defaults are those of a trainer that tells nothing.
class TrainerMode {
 public:
  virtual ~TrainerMode() = default;

  /// Whether the new vitals show that training has moved on.
  virtual bool on_vitals(const Vitals& vitals) = 0;
  /// Asks the trainer to save and exit.
  virtual void stop(int signal) = 0;
  /// Of the time that a stop has left, how much is of use to processes that are out of our reach.
  [[nodiscard]] virtual Duration time_to_save_alone(Duration left) const = 0;
  /// Adds what this mode knows. `silence` is the time since on_vitals() last returned true.
  virtual void complete(policies::Evidence& evidence, policies::Elapsed silence) = 0;

  /// The pool is about to be killed.
  virtual void close() {}
  virtual void describe(Live& /*live*/) const {}
  /// Whether the trainer has said that it is done, and its last step is durable.
  [[nodiscard]] virtual bool finished() const { return false; }
  /// Whether the program may have more to train even then.
  [[nodiscard]] virtual bool has_stages() const { return false; }
  /// Whether it is known to have steps that no last snapshot holds.
  [[nodiscard]] virtual bool has_unsaved_steps() const { return false; }
  /// Whether a Worker with such steps is still connected: that of this rank, or with no rank, any.
  [[nodiscard]] virtual bool is_at_work(std::optional<int> /*rank*/) const { return false; }
  /// Whether other ranks wait for this one to call restore().
  [[nodiscard]] virtual bool awaits_restore_of(int /*rank*/) const { return false; }
  /// Whether this rank has delivered its part of a snapshot that the others can still complete.
  [[nodiscard]] virtual bool awaits_peers_of(int /*rank*/) const { return false; }
  /// Whether killing the pool now is known to lose no step.
  [[nodiscard]] virtual bool has_nothing_to_save() const { return false; }
};

}  // namespace supervise::supervisor
