// This folder turns a trainer's state into named values, and back.
//
// To save, each rank builds a Capture, which runs the `save` function of every tracked State and records where each
// value's bytes are. A Catalog lists the values. A replicated tensor is the same on all ranks, so it is stored once:
// the ranks partition those tensors among themselves. A rank's own values and its part of the replicated ones are its
// RankPayload. The payloads of all ranks at one step make up a Snapshot.
//
// A sharded tensor is stored as its shards, each a value of the rank that holds it, with its place in the whole. To
// load one, a rank names the box that it wants, and planner.h works out which chunks of which shards hold it.
//
// Captures, slots and checkpoints all implement Contents, which reads one chunk of one value at a time. So the code
// that encodes, checks, exports or loads values does not know where they are. load() runs the `load` function of every
// tracked State against a Snapshot.
#pragma once

#include <compare>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "checkpoint/state/contents.h"
#include "checkpoint/state/shard_index.h"
#include "supervise/state.h"

namespace supervise::checkpoint {

/// A rollback repeats steps, so a snapshot is named by the attempt that took it and its place in that attempt.
struct SnapshotId {
  std::int64_t attempt = 0;
  std::int64_t sequence = 0;

  auto operator<=>(const SnapshotId&) const = default;
};

struct SnapshotInfo {
  SnapshotId id;
  std::int64_t step = 0;
  int ranks = 1;

  bool operator==(const SnapshotInfo&) const = default;
};

/// One rank's place in the pool.
struct Place {
  int rank = 0;
  int ranks = 1;        ///< On all nodes.
  int local_ranks = 1;  ///< On this rank's node. They save and load at the same time, so they divide its cores.
};

struct Tracked {
  std::string name;
  State state;
};

/// Stored bytes are wrong, torn or missing. An older checkpoint may still be sound.
/// An I/O error such as EIO or ESTALE says nothing about the bytes, and is a std::system_error instead.
class Damaged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file that a checkpoint needs is not there.
class Missing : public Damaged {
 public:
  using Damaged::Damaged;
};

/// A tensor marked Values::finite holds a NaN or an infinity. The message names it.
class NotFinite : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Ranks hold different replicated state, or shards that do not fit together. The message names the value and the
/// ranks.
class RanksDisagree : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The checkpoint needs a feature or version that this build does not know. It is neither damaged nor absent.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The whole state of all ranks at one step, in slots or on disk.
class Snapshot : public Contents {
 public:
  [[nodiscard]] virtual const SnapshotInfo& info() const = 0;
  [[nodiscard]] virtual const ShardIndex& shards() const = 0;
  /// The catalog of a snapshot that was opened for one rank begins with only rank 0's values. This appends another
  /// rank's, unless they are there. It must not run beside a read. Throws Damaged.
  virtual void list_rank(int /*rank*/) {}
  /// Opens all of a checkpoint's files and holds them open, so that retention cannot take it away while it is read.
  /// Throws Damaged if one is already missing.
  virtual void pin_files() {}
};

/// Runs every `load` for one rank. Throws Damaged, StateMismatch, std::system_error, or what a `load` throws.
void load(Snapshot& snapshot, Place place, const std::vector<Tracked>& tracked);

/// Throws NotFinite unless the weights are finite.
void check_finite(const Contents& contents);

}  // namespace supervise::checkpoint
