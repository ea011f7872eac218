#include "supervisor/launch/monitoring/time_spent.h"

#include <algorithm>
#include <limits>

namespace supervise::supervisor {
namespace {

/// When the attempt finished a step that is short of its last.
Seconds time_of(std::int64_t step, const AttemptRecord& attempt, Seconds ready) {
  struct Point {
    Seconds time;
    std::int64_t step;
  };
  Point before{ready, attempt.first_step()};
  Point after{attempt.end, *attempt.last_step};
  for (const Sample& sample : attempt.samples) {
    if (!sample.step) continue;
    (*sample.step <= step ? before : after) = Point{attempt.begin + sample.elapsed, *sample.step};
    if (*sample.step > step) break;
  }
  const auto ahead = [&](std::int64_t later) { return static_cast<double>(later) - static_cast<double>(before.step); };
  const double share = ahead(step) / std::max(1.0, ahead(after.step));
  return std::clamp<Seconds>(before.time + share * (after.time - before.time), ready, attempt.end);
}

void add_kept_work(const AttemptRecord& attempt, const AttemptTimes& times, TimeSpent& spent) {
  const auto later = std::ranges::upper_bound(attempt.samples, times.kept - attempt.begin, {}, &Sample::elapsed);
  const Sample last = later == attempt.samples.begin() ? Sample{} : later[-1];
  const Seconds work = times.kept - times.ready;
  const Seconds evaluating = std::min(last.evaluating, work);
  const Seconds saving = std::min(last.saving, work - evaluating);
  spent.evaluating += evaluating;
  spent.saving += saving;
  spent.training += work - evaluating - saving;
}

}  // namespace

TimeSpent account_for(const RunRecord& record) {
  const auto& attempts = record.attempts;
  const bool linked = std::ranges::any_of(attempts, [](const AttemptRecord& one) { return one.ready.has_value(); });
  TimeSpent spent{.times = std::vector<AttemptTimes>(attempts.size())};
  // Backwards, since it is the later attempts that show what was kept.
  std::int64_t kept_step = std::numeric_limits<std::int64_t>::max();
  for (std::size_t i = attempts.size(); i-- > 0;) {
    const AttemptRecord& attempt = attempts[i];
    const AttemptRecord* next = i + 1 < attempts.size() ? &attempts[i + 1] : nullptr;
    AttemptTimes& times = spent.times[i];
    times.ready = linked ? std::clamp(attempt.ready.value_or(attempt.end), attempt.begin, attempt.end) : attempt.begin;
    times.kept = attempt.end;
    if (linked && next != nullptr && !next->knows_first_step()) {
      if (attempt.failure) ++spent.untimed_restarts;
    } else if (attempt.last_step > kept_step) {
      const std::int64_t step = std::max({kept_step, attempt.first_step(), std::int64_t{0}});
      times.kept = kept_step > attempt.first_step() ? time_of(step, attempt, times.ready) : times.ready;
      spent.lost_steps += std::clamp<std::int64_t>(std::max(*attempt.last_step, step) - step, 0, std::int64_t{1} << 40);
      spent.presumed_from_start |= kept_step == 0 && record.is_observed && next != nullptr && !next->has_resume_knob;
    } else if (!linked && next != nullptr && attempt.failure) {
      if (next->has_resume_knob && next->started.own_checkpoint > attempt.started.own_checkpoint) {
        ++spent.untimed_restarts;
      } else {
        times.kept = attempt.begin;
        spent.presumed_from_start |= !next->has_resume_knob;
      }
    }
    if (attempt.resumed_step || (attempt.ready && attempt.knows_first_step()))
      kept_step = std::min(kept_step, attempt.first_step());

    const bool is_restart = i > 0 && attempts[i - 1].failure;
    const Seconds idle_since = i > 0 ? attempts[i - 1].end : Seconds{};
    (is_restart ? spent.restarting : spent.starting) += times.ready - idle_since;
    add_kept_work(attempt, times, spent);
    spent.lost += attempt.end - times.kept;
  }
  return spent;
}

}  // namespace supervise::supervisor
