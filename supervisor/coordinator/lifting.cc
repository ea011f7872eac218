#include "supervisor/coordinator/lifting.h"

#include <fmt/format.h>

#include "policies/decision/lift.h"
#include "policies/decision/remedies.h"
#include "supervisor/coordinator/narration.h"

namespace supervise::supervisor {
namespace {

std::chrono::milliseconds in_milliseconds(auto time) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(time);
}

const char* reason_for(bool by_user) {
  return by_user ? "`supervise reset` asked for your own settings" : "it has gone well, so the remedy is lifted";
}

}  // namespace

void Lifting::advance(bool reset_wanted) {
  LinkedMode* const linked = attempt_.training();
  if (linked == nullptr) return;
  Snapshots& snapshots = linked->snapshots();
  if (const auto step = snapshots.take_retuned_step(); step && under_way_) {
    run_.say(Tone::note,
             describe_reconfiguration(fmt::format("going on from step {}", *step), reason_for(under_way_->by_user),
                                      knobs_.offered(run_.history), under_way_->changes));
    record(*step);
    since_ = {run_.now, *step};
  }
  // It has been done, or the snapshot for it could not be taken, or a new stage has begun.
  if (under_way_ && !snapshots.is_pausing()) under_way_.reset();

  const RankPulse* const pulse = linked->first_pulse();
  if (pulse == nullptr || snapshots.is_pausing() || run_.history.adapted.empty()) return;
  if (!since_) {
    since_ = {run_.now, pulse->heartbeat.step};
    start_up_ = run_.now - start_;
  }
  if (run_.now - last_asked_ < std::chrono::seconds(1)) return;
  last_asked_ = run_.now;

  const std::vector<Knob> knobs = knobs_.offered(run_.history);
  // A restart that is not exact would change the results, which only the user may ask for.
  const bool is_exact = run_.history.linked && run_.history.linked->inexact.empty();
  Lift lift{reset_wanted ? policies::changes_between(knobs, knobs_.own(run_.history))
                         : ask_policy(*pulse, is_exact && can_restart()),
            reset_wanted};
  lift.in_place = policies::can_change_in_place(knobs, lift.changes);
  if (lift.changes.empty() || (!lift.in_place && !can_restart())) return;
  lift.in_place ? snapshots.retune(knobs_.after(run_.history, lift.changes)) : snapshots.stop_for_restart();
  under_way_ = std::move(lift);
}

bool Lifting::can_restart() const {
  const bool fits_own_ranks = run_.history.linked->resizable || !knobs_.has_other_ranks(run_.history);
  return attempt_.linked()->can_stop() && fits_own_ranks;
}

std::vector<Change> Lifting::ask_policy(const RankPulse& pulse, bool may_restart) {
  if (!run_.options.adapt) return {};
  const History& history = run_.history;
  GoodStretch stretch{.knobs = knobs_.offered(history),
                      .own_knobs = knobs_.own(history),
                      .history = history.failures,
                      .steps = pulse.heartbeat.step - since_->step,
                      .duration = in_milliseconds(run_.now - since_->time),
                      .start_up = in_milliseconds(start_up_),
                      .failed_lifts = history.failed_lifts,
                      .may_restart = may_restart};
  if (pulse.total_steps && stretch.steps > 0) {
    const auto left = static_cast<double>(*pulse.total_steps - pulse.heartbeat.step);
    stretch.time_left = in_milliseconds(stretch.duration * std::min(left / static_cast<double>(stretch.steps), 1e6));
  }
  const auto [changes, overruled] = policies::decide_lift(stretch, run_.options.lift_policy);
  if (!overruled.empty() && !std::exchange(has_warned_, true))
    run_.say(Tone::warning, "the program's own lift policy was overruled: " + overruled);
  return changes;
}

void Lifting::record(std::int64_t step) {
  const History& history = run_.history;
  run_.record(event::Lifted{step, knobs_.offered(history), knobs_.after(history, under_way_->changes),
                            under_way_->in_place, under_way_->by_user});
}

std::optional<Reconfiguration> Lifting::conclude() {
  const auto step = attempt_.planned_stop();
  if (!step || !under_way_) return std::nullopt;
  Reconfiguration restart{under_way_->changes, reason_for(under_way_->by_user)};
  run_.say(Tone::note, describe_reconfiguration(fmt::format("restarting from step {}", *step), restart.reason,
                                                knobs_.offered(run_.history), restart.changes));
  record(*step);
  return restart;
}

}  // namespace supervise::supervisor
