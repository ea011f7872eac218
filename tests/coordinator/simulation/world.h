// This folder runs the real Coordinator against simulated nodes, in simulated time. One seed gives one history: a run,
// the faults that strike it, and each time that its command is run again.
//
// A Job is one life of the supervisors. It has a FakeAgent for each node, which has a FakeRank for each rank. The fakes
// follow the protocols as the real ones do, with random delays, and check an invariant wherever it could be broken.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "supervise/options.h"
#include "supervisor/protocol/events.h"

namespace supervise::supervisor::simulation {

using checkpoint::SnapshotId;

struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

inline void require(bool holds, const char* invariant) {
  if (!holds) throw Violation(invariant);
}

/// The shared file system.
struct Disk {
  std::vector<Event> journal;                                ///< What is durable of it.
  std::map<SnapshotId, checkpoint::SnapshotInfo> committed;  ///< Without those that were abandoned.
  std::set<SnapshotId> damaged;
  std::map<SnapshotId, std::set<int>> written;  ///< The ranks whose data is there, for each uncommitted snapshot.
  std::multiset<SnapshotId> being_written;      ///< By ranks.
  bool full = false;
};

/// What lasts for a whole history.
struct World {
  explicit World(std::uint64_t seed) : random(seed) {}

  /// From 0 to `count` - 1. The standard's distributions differ between libraries, and a seed must not.
  int below(int count) { return static_cast<int>(random() % static_cast<std::uint64_t>(count)); }
  bool one_in(int count) { return below(count) == 0; }
  /// Usually up to `usual`, but now and then many times as long.
  Duration delay(Duration usual) { return usual * (1 + below(100)) / 100 * (one_in(30) ? 20 : 1); }

  void at(Time time, std::function<void()> action) { agenda.emplace(time, std::move(action)); }
  void after(Duration wait, std::function<void()> action) { at(now + wait, std::move(action)); }

  std::mt19937_64 random;
  Time now = Time{} + std::chrono::hours(1);
  std::multimap<Time, std::function<void()>> agenda;  ///< Actions of the same time keep their order.
  Disk disk;
  bool has_lost_data = false;  ///< A slot was found torn or went down with its node, or the disk was full.
  bool traced = false;         ///< Print every report and order.

  // The run.
  Options options;
  int nodes = 1;  ///< That each job begins with.
  bool batch_has_caveat = false;
  bool linked = true;
  bool in_place = false;  ///< As for the batch knob.
  std::int64_t last_step = 0;
  std::int64_t evaluate_every = 0;
  std::vector<std::int64_t> headroom;  ///< By node, also for those that may join.

  std::map<SnapshotId, std::int64_t> step_of;  ///< Of every snapshot that a rank has been told to take.
  std::map<SnapshotId, int> ranks_of;          ///< Of every snapshot that has been validated.
  std::map<std::string, int> seen;             ///< How often each notable thing has happened.
};

}  // namespace supervise::supervisor::simulation
