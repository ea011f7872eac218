#pragma once

#include <set>
#include <string>
#include <vector>

#include "supervisor/coordinator/run.h"

namespace supervise::supervisor {

/// Says the things that the user should hear once in a run, however many attempts it has: warnings about the command,
/// and what a failure would cost.
class Announcer {
 public:
  explicit Announcer(Run& run) : run_(run) {}

  void say_once(Tone tone, const std::string& text);
  /// Those that the trainer may yet prove wrong are held back, along with what a failure would cost.
  void on_warnings(const AttemptPlan& plan);
  void on_plan(const AttemptPlan& plan);
  /// What a failure would cost a wrapped trainer is held back for as long as a Worker is likely to link.
  void on_tick();
  void tell_wrapped_outlook();
  /// What the hook has seen may show a way to resume that the command did not.
  void on_described(const report::Described& described);
  void tell_linked_outlook(bool by_epoch);
  /// Warns of options that a trainer without a Worker has had no use for.
  void on_wrapped_success();

 private:
  enum class Told { nothing, wrapped, linked };

  Run& run_;
  std::set<std::string> said_;
  std::string wrapped_outlook_;
  std::vector<std::string> knob_warnings_;
  std::vector<std::string> resume_warnings_;
  Time outlook_due_;
  Told told_ = Told::nothing;
};

}  // namespace supervise::supervisor
