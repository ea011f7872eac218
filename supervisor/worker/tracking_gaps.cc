#include "supervisor/worker/tracking_gaps.h"

#include <algorithm>

namespace supervise::supervisor {
namespace {

bool any_hint(const std::vector<checkpoint::Tracked>& tracked, bool StateHints::* hint) {
  return std::ranges::any_of(tracked, [&](const checkpoint::Tracked& each) { return each.state.hints.*hint; });
}

}  // namespace

TrackingGaps::TrackingGaps(const std::vector<checkpoint::Tracked>& tracked, DerivedFromStep derived)
    : lacks_data_position_(!derived.data && !any_hint(tracked, &StateHints::may_hold_data_position)) {
  if (derived.learning_rate || any_hint(tracked, &StateHints::holds_scheduler)) return;
  for (const checkpoint::Tracked& each : tracked) {
    if (const auto& rate = each.state.hints.learning_rate) watched_.push_back({rate, rate()});
  }
}

std::optional<std::string> TrackingGaps::data_position() const {
  if (!lacks_data_position_) return std::nullopt;
  return untracked_data_position;
}

std::optional<std::string> TrackingGaps::scheduler() {
  if (std::ranges::all_of(watched_, [](const Rate& rate) { return rate.now() == rate.first; })) return std::nullopt;
  watched_.clear();
  return "the schedule may start over: the learning rate changes, but no scheduler is tracked";
}

}  // namespace supervise::supervisor
