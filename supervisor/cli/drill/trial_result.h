#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/cli/drill/trial.h"
#include "supervisor/run_dir/history.h"

namespace supervise::drill {

using Lines = std::vector<std::string>;

/// A trial that has ended.
struct TrialResult {
  /// Waits for the trial to end.
  explicit TrialResult(Trial& trial);

  [[nodiscard]] Lines why_unfinished() const;
  [[nodiscard]] std::unique_ptr<checkpoint::Snapshot> final_state() const;
  [[nodiscard]] std::optional<double> final_loss() const;
  [[nodiscard]] std::string last_line() const;

  std::filesystem::path run_dir;
  std::filesystem::path trace;
  int exit_code = 0;
  supervisor::History history;
  std::vector<supervisor::event::Restored> restores;
};

}  // namespace supervise::drill
