#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "supervisor/coordinator/commands.h"

namespace supervise::supervisor {

/// What the two slots hold, and what may be done with each. It lasts across attempts.
class SlotTable {
 public:
  struct Entry {
    Staged staged;
    std::uint64_t bytes = 0;
    bool queued = false;      ///< It waits for the writer.
    bool committing = false;  ///< The writer is reading it.
    bool durable = false;
    /// Ranks were told to overwrite it. Even if that is cancelled, one may have begun, so the writer must not have it.
    bool doomed = false;
  };

  /// Picks the slot for the next snapshot among the first `count`, and dooms what it holds. It is never the one being
  /// written out, and the newest only if there is no other. A queued snapshot is given up only if `urgent`.
  std::optional<int> claim(int count, bool urgent);
  void put(int index, Entry entry) { at(index) = std::move(entry); }
  /// Lets go of what the slot holds.
  void drop(int index) { at(index).reset(); }
  /// Lets go of all but one snapshot, which moves to the first slot. No rank may be alive.
  void keep_only(std::optional<checkpoint::SnapshotId> id);

  /// Asks for the newest snapshot to be made durable, if it can be.
  void queue_newest();
  /// Marks the newest queued snapshot as committing, and forgets that an older one was queued.
  const Entry* begin_commit();
  void end_commit(checkpoint::SnapshotId id, bool durable);

  [[nodiscard]] const std::optional<Entry>& get(int index) const {
    return entries_.at(static_cast<std::size_t>(index));
  }
  [[nodiscard]] const Entry* newest() const;
  [[nodiscard]] std::vector<Staged> newest_first() const;

 private:
  std::optional<Entry>& at(int index) { return entries_.at(static_cast<std::size_t>(index)); }
  /// The indices of both slots: an empty one first, else the older one.
  [[nodiscard]] std::array<int, 2> by_age() const;

  std::array<std::optional<Entry>, 2> entries_;
};

}  // namespace supervise::supervisor
