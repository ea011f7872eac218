#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "supervisor/base/units.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/mirror_status.h"

namespace supervise::supervisor {

/// Where training is now or, with no `live`, where it would resume. A wrapped trainer's is known only at the end,
/// and only from the name of its own checkpoint.
std::optional<std::int64_t> current_step(const History& history, const std::optional<Live>& live);

/// Why a run ended, in words that can follow its state. The journal has the message as it was printed.
std::string reason_of(const event::Ended& ended);

/// Where a run stands, as another process finds it in the run directory.
struct RunStatus {
  Replay journal;
  RunState state = RunState::stopped;
  std::optional<Live> live;  ///< While an attempt is running.
  std::optional<double> steps_per_second;
  /// While knobs are adapted: the share of its speed that the run has lost, if it has been timed both ways.
  std::optional<double> adaptation_cost;
  std::optional<MirrorStatus> mirror;

  [[nodiscard]] const History& history() const { return journal.history; }
  [[nodiscard]] std::int64_t step() const { return current_step(history(), live).value_or(0); }
  [[nodiscard]] std::optional<Seconds> time_left() const;
  /// Why it is no longer running. It may be empty.
  [[nodiscard]] std::string reason() const;
};

/// Like has_owner(), it is not for the run's owner. Throws as read_journal() does.
RunStatus read_run_status(const std::filesystem::path& run_dir, const EventVisitor& visit = {});

}  // namespace supervise::supervisor
