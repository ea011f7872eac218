#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "supervisor/agent/wrap/wrapped_command.h"
#include "supervisor/launch/mirror/selection.h"
#include "supervisor/run_dir/history.h"

namespace supervise::supervisor::mirror {

/// What agent/wrap/ needs in order to find the checkpoints of a run with this history.
LaunchRequest request_for(const History& history, const std::filesystem::path& run_dir);

/// Whether one of the checkpoint's entries may be restored under this command.
Placement placement_of(const std::filesystem::path& entry, const TrainerCheckpoint& one, const WrappedCommand& wrapped);

/// Chooses which of the trainer's own checkpoints the mirror should hold. Nobody tells us when a trainer has finished
/// saving, so a checkpoint must both look complete and have stopped changing.
class TrainerCheckpoints {
 public:
  TrainerCheckpoints(const WrappedCommand& wrapped, std::filesystem::path run_dir)
      : wrapped_(wrapped), run_dir_(std::move(run_dir)) {}

  /// Best first. It includes those of `mirrored` that should stay, such as the last whole form of one that is being
  /// overwritten. Throws Error.
  [[nodiscard]] std::vector<Offer<TrainerCheckpoint>> offer(const History& history,
                                                            const std::vector<TrainerCheckpoint>& mirrored);

  /// Whether the last offer left out a checkpoint that is still changing.
  [[nodiscard]] bool is_waiting() const { return waiting_since_.has_value(); }
  /// Why a checkpoint in it can never be mirrored. Empty if there is none.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  void on_uploaded() { waiting_since_.reset(); }

 private:
  const WrappedCommand& wrapped_;
  const std::filesystem::path run_dir_;
  std::optional<Time> waiting_since_;
  std::string problem_;
};

}  // namespace supervise::supervisor::mirror
