#include "supervisor/launch/monitoring/run_status.h"

#include <algorithm>

#include "supervisor/launch/monitoring/samples.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {

std::optional<std::int64_t> current_step(const History& history, const std::optional<Live>& live) {
  if (live && live->step) return std::max(*live->step, history.durable_step());
  if (history.newest) return history.durable_step();
  if (history.ended && history.ended->step) return history.ended->step;
  return history.linked ? std::optional<std::int64_t>(0) : std::nullopt;
}

std::string reason_of(const event::Ended& ended) {
  constexpr std::string_view verb = "stopping: ";
  return ended.reason.substr(ended.reason.starts_with(verb) ? verb.size() : 0);
}

std::optional<Seconds> RunStatus::time_left() const {
  if (!live || !live->total_steps || !steps_per_second || *live->total_steps < step()) return std::nullopt;
  return Seconds((static_cast<double>(*live->total_steps) - static_cast<double>(step())) / *steps_per_second);
}

std::string RunStatus::reason() const {
  if (const auto& ended = history().ended) return reason_of(*ended);
  return state == RunState::stopped && history().started ? "its supervisor was killed" : "";
}

RunStatus read_run_status(const std::filesystem::path& run_dir, const EventVisitor& visit) {
  // In this order, a run that ends in between is not taken for one whose supervisor was killed.
  const bool owned = has_owner(run_dir);
  RunStatus status{read_journal(run_dir, checkpoint::real_file_system(), visit)};
  const History& history = status.history();
  status.state = history.ended                 ? history.ended->state
                 : owned || has_owner(run_dir) ? RunState::running
                                               : RunState::stopped;
  status.mirror = read_mirror_status(run_dir, history);
  if (status.state == RunState::running) status.live = read_live(run_dir);
  if (status.live && status.live->attempt != history.attempt) status.live.reset();
  if (!status.live && history.adapted.empty()) return status;
  const auto speed = recent_speed(read_samples(attempt_folder(run_dir, history.attempt)));
  if (status.live) status.steps_per_second = speed;
  const auto own = speed && !history.adapted.empty() ? speed_with_own_settings(run_dir, history.attempt) : std::nullopt;
  if (own) status.adaptation_cost = 1 - *speed / *own;
  return status;
}

}  // namespace supervise::supervisor
