#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

/// A snapshot that every rank has copied into a slot, and where those slots are.
struct Staged {
  checkpoint::SnapshotInfo info;
  std::map<int, std::uint64_t> bytes_by_node;
  bool known_finite = false;
  bool is_for_remote_reading = false;      ///< Its Workers can read the slots of other nodes, and are few enough.
  std::map<int, RemoteSlots> served = {};  ///< By node, once it has been validated.

  /// Each slot holds only a part of the replicated state, so a rank needs them all. Returns those that a rank on this
  /// node must read from other nodes, or nothing if it cannot.
  [[nodiscard]] std::optional<std::vector<RemoteSlots>> remote_slots_for(int node) const;
};

/// Which snapshots are in memory, where each rank's part of them is, and whether they are on disk too. Every rank has
/// up to two slots, which all ranks use in step, so the table has two entries. It lasts across attempts.
///
/// It owns the rule that a snapshot which is still needed is never overwritten.
class SnapshotTable {
 public:
  enum class Status {
    in_memory,
    queued,       ///< It waits for the writers.
    committing,   ///< The writers are reading it.
    overwriting,  ///< Ranks were told to overwrite it. Even if that is cancelled, one may have begun.
  };
  struct Entry {
    Staged staged;
    Status status = Status::in_memory;
    bool on_disk = false;

    [[nodiscard]] bool awaits_disk() const { return status == Status::queued || status == Status::committing; }
  };

  /// Picks the slot for the next snapshot among the first `count`. It is never the one being written out, and the
  /// newest only if there is no other. A queued snapshot is given up only if `urgent`.
  std::optional<int> claim(int count, bool urgent);
  void put(int slot, Entry entry) { at(slot) = std::move(entry); }
  void drop(int slot) { at(slot).reset(); }
  /// Drops the snapshots that have a part on this node.
  void drop_those_on(int node);
  void set_served(checkpoint::SnapshotId id, int node, const RemoteSlots& slots);
  /// Drops all but one snapshot, which was found valid and moves to the first slot. No rank may be alive.
  void keep_only(std::optional<checkpoint::SnapshotId> id);

  /// Asks for the newest snapshot to be made durable, if it can be.
  void queue_newest();
  /// Marks the newest queued snapshot as committing, and forgets that an older one was queued.
  const Staged* begin_commit();
  void end_commit(checkpoint::SnapshotId id, bool durable);

  [[nodiscard]] const std::optional<Entry>& get(int slot) const { return entries_.at(static_cast<std::size_t>(slot)); }
  [[nodiscard]] bool awaits_disk_on(int node) const;
  [[nodiscard]] const Staged* newest() const;
  [[nodiscard]] std::vector<const Staged*> newest_first() const;

 private:
  std::optional<Entry>& at(int slot) { return entries_.at(static_cast<std::size_t>(slot)); }
  /// Both slots: an empty one first, else the older one.
  [[nodiscard]] std::array<int, 2> by_age() const;

  std::array<std::optional<Entry>, 2> entries_;
};

}  // namespace supervise::supervisor
