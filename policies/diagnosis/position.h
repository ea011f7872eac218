// How far a run has come, as its ordinary output shows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "policies/diagnosis/text/table.h"
#include "supervise/diagnosis.h"

namespace supervise::policies {

/// data/activities.txt.
const Table& built_in_activities();

struct Position {
  Phase phase = Phase::unknown;
  std::string last_step;   ///< The last line that counted training steps.
  std::string last_epoch;  ///< The last line that named an epoch.

  // How many lines have shown the program doing anything, advancing, starting, and getting over a failure.
  std::uint64_t activity = 0;
  std::uint64_t progress = 0;
  std::uint64_t starts = 0;
  std::uint64_t recoveries = 0;

  [[nodiscard]] bool under_way() const { return phase != Phase::unknown && phase != Phase::startup; }
  [[nodiscard]] std::optional<std::int64_t> step() const;
  [[nodiscard]] std::optional<std::int64_t> epoch() const;
};

class PositionReader {
 public:
  /// True if the line shows the program doing something new.
  bool read(std::string_view line);
  void recover() { ++now_.recoveries; }
  [[nodiscard]] const Position& now() const { return now_; }

 private:
  Phase phase_of_bar(std::string_view line);
  Phase phase_of_progress(Phase named, std::string_view line);

  Position now_;
  std::string last_count_;
  std::string training_total_;               ///< The total of an unfinished bar with no name.
  std::optional<std::int64_t> epoch_count_;  ///< Where the bar of a Lightning epoch stood when it last trained.
  std::int64_t validation_total_ = 0;        ///< The total of an unfinished validation bar, or 0.
};

}  // namespace supervise::policies
