#include "policies/decision/history.h"

#include <ranges>

namespace supervise::policies {

std::span<const PastFailure> failures_since_start(const Situation& situation) {
  const std::span history(situation.history);
  auto first = history.size();
  while (first > 0 && history[first - 1].decision.action == Action::restart) --first;
  return history.subspan(first);
}

std::span<const PastFailure> failures_without_progress(const Situation& situation) {
  const auto history = failures_since_start(situation);
  auto first = history.size();
  for (bool progress = situation.made_progress; first > 0 && !progress;) progress = history[--first].made_progress;
  return history.subspan(first);
}

std::vector<FailedConfig> failed_configs(const Situation& situation,
                                         const std::function<bool(const Diagnosis&)>& matches) {
  std::vector<FailedConfig> found{{situation.diagnosis, situation.knobs}};
  // A Worker may have failed before it declared some knob. Going backwards gives such a knob its earliest known value.
  for (const auto& failure : std::views::reverse(failures_without_progress(situation))) {
    if (!matches(failure.diagnosis)) continue;
    Knobs knobs = found.front().knobs;
    for (auto& knob : knobs) {
      if (const Knob* const then = find_knob(failure.knobs, knob.name)) knob.value = then->value;
    }
    found.insert(found.begin(), {failure.diagnosis, std::move(knobs)});
  }
  return found;
}

bool is_same_error(const Diagnosis& one, const Diagnosis& other) {
  if (one.cause != other.cause) return false;
  if (one.cause != Cause::program_error) return true;
  if (one.silent_exit_code && other.silent_exit_code)
    return one.kind == other.kind && one.silent_exit_code == other.silent_exit_code;
  // The summary of an error that the program printed is the program's own line. A journal of an earlier release has no
  // silent_exit_code, so its silent exits are told apart here too.
  return one.summary == other.summary;
}

bool repeats_last_failure(const Situation& situation) {
  const auto history = failures_since_start(situation);
  if (history.empty()) return false;
  const Diagnosis& last = history.back().diagnosis;
  const Diagnosis& now = situation.diagnosis;
  const bool further = last.step && now.step > last.step;
  return is_same_error(last, now) && last.location == now.location && !further;
}

}  // namespace supervise::policies
