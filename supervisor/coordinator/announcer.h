#pragma once

#include <set>
#include <string>

#include "supervisor/coordinator/run.h"

namespace supervise::supervisor {

/// Says the things that the user should hear once in a run, however many attempts it has: warnings about the command,
/// and what a failure would cost.
class Announcer {
 public:
  explicit Announcer(Run& run) : run_(run) {}

  void say_once(Tone tone, const std::string& text);
  void on_plan(const AttemptPlan& plan);
  /// What a failure would cost a wrapped trainer is held back for as long as a Worker is likely to link.
  void on_tick();
  void tell_wrapped_outlook();
  void tell_linked_outlook();
  /// Warns of options that a trainer without a Worker has had no use for.
  void on_wrapped_success();

 private:
  enum class Told { nothing, wrapped, linked };

  Run& run_;
  std::set<std::string> said_;
  std::string wrapped_outlook_;
  Time outlook_due_;
  Told told_ = Told::nothing;
};

}  // namespace supervise::supervisor
