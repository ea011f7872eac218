#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "supervisor/run_dir/history.h"

namespace supervise::supervisor::mirror {

/// Reads a journal as it grows, and knows which checkpoints belong with the part that it has read.
class JournalFollower {
 public:
  explicit JournalFollower(std::filesystem::path run_dir) : run_dir_(std::move(run_dir)) {}

  /// Reads what has been added. Metrics at the end are left for later, since they are not yet durable here, and the
  /// mirror must hold nothing that this disk could lose. Throws Error and std::system_error.
  void update();

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] const History& history() const { return history_; }
  /// Whether the journal has got as far as this checkpoint. A later one may belong to a stage that it does not know.
  [[nodiscard]] bool has_reached(checkpoint::SnapshotId id) const { return latest_ && id <= *latest_; }
  /// Whether the run has rejected the checkpoint, or has gone on from an older one.
  [[nodiscard]] bool is_abandoned(checkpoint::SnapshotId id) const;

 private:
  void on(const event::Attempt& event) { attempt_ = event.attempt; }
  void on(const event::Committed& event) { reach(event.info.id); }
  void on(const event::Stage& event);
  void on(const event::Restored& event);
  void on(const auto& /*event*/) {}
  void reach(checkpoint::SnapshotId id) { latest_ = std::max(id, latest_.value_or(id)); }

  std::filesystem::path run_dir_;
  std::uint64_t size_ = 0;
  History history_;
  std::int64_t attempt_ = 0;
  std::optional<checkpoint::SnapshotId> latest_;
  std::vector<std::pair<checkpoint::SnapshotId, std::int64_t>> restores_;  ///< Each with the attempt that loaded it.
};

}  // namespace supervise::supervisor::mirror
