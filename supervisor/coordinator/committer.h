#pragma once

#include <functional>
#include <optional>

#include "supervisor/coordinator/commands.h"
#include "supervisor/coordinator/schedule.h"
#include "supervisor/coordinator/slot_table.h"
#include "supervisor/coordinator/writer_queue.h"

namespace supervise::supervisor {

/// Takes staged snapshots to the disk, one at a time. It lasts across attempts, since a commit may.
class Committer {
 public:
  using Listener = std::function<void(const checkpoint::SnapshotInfo&, const std::optional<Problem>&)>;

  /// `listener` hears how each commit ended.
  Committer(Run& run, WriterQueue& writer, Listener listener);

  /// Starts on the newest queued slot, unless a commit is under way.
  void advance();
  /// For a snapshot whose shares the ranks have written themselves. The writer must be idle().
  void commit_shares(const checkpoint::SnapshotInfo& info) { begin(info, {}); }
  /// Clears away the shares of a snapshot that was not completed.
  void discard_shares() { writer_.push(job::Discard{}); }
  /// Warns that a step could not be saved: at once, and then now and again until one is.
  void warn_unsaved(std::int64_t step, const Problem& problem);

  [[nodiscard]] bool committing() const { return committing_.has_value(); }
  [[nodiscard]] bool idle() const { return writer_.idle(); }
  /// The snapshots in slots that are no older than what is on disk or on its way there, newest first.
  [[nodiscard]] std::vector<Staged> restorable() const;

  SlotTable slots;
  Schedule schedule;

 private:
  void begin(const checkpoint::SnapshotInfo& info, const Files& files);
  void end(const checkpoint::SnapshotInfo& info, const from_writer::Done& done, Duration took);

  Run& run_;
  WriterQueue& writer_;
  Listener listener_;
  std::optional<checkpoint::SnapshotId> committing_;
  std::optional<Time> last_warning_;
};

}  // namespace supervise::supervisor
