// State for tests to save and load.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/slot/slot.h"
#include "checkpoint/store/store.h"
#include "tests/temporary_folder.h"

namespace supervise::checkpoint::testing {

/// Roughly normal numbers, the same on every machine.
std::vector<float> noise(std::size_t count, std::uint64_t seed);

struct ModelSize {
  std::size_t frozen = 0;
  std::size_t trained = 2000;
  std::int64_t sharded_rows = 0;  ///< Of a further tensor, whose rows the ranks divide among them.
};

/// A stand-in for a trainer, whose state follows from its step and rank alone.
struct Model {
  Model() = default;
  Model(ModelSize size, std::int64_t at_step, int rank = 0, int ranks = 1);

  /// As "model".
  std::vector<Tracked> tracked();
  bool operator==(const Model&) const = default;

  std::vector<float> frozen;
  std::vector<float> weights;  ///< Drift a little with each step.
  std::vector<float> moments;  ///< New at each step.
  std::string generator;       ///< Each rank's own.
  std::int64_t step = 0;
  std::vector<float> rows;  ///< This rank's, of the sharded tensor.
  std::int64_t first_row = 0;
  std::int64_t all_rows = 0;
};

/// Takes a snapshot through slots, given what each rank tracks.
std::unique_ptr<Snapshot> stage(const std::vector<std::vector<Tracked>>& ranks, SnapshotId id, std::int64_t step);

/// Does both steps of a commit.
inline Checkpoint commit_snapshot(Store& store, const Snapshot& snapshot, const Progress& progress = {}) {
  store.write_snapshot(snapshot, progress);
  return store.commit(snapshot.info());
}

/// Whether step 1 writes one file for the whole snapshot, or one for each rank. `sharded` is the latter, for tests
/// that then also give the model a sharded tensor.
enum class Route { whole, per_rank, sharded };

/// Does step 1 of a commit, for the model as it is at the snapshot's step.
void write_model(Store& store, ModelSize size, const SnapshotInfo& info, Route route);
/// Commits the model as it is at a step. The id is {1, step}.
Checkpoint commit_model(Store& store, ModelSize size, std::int64_t step, int ranks = 1, Route route = Route::whole);
/// Whether every rank loads the model as it was at the snapshot's step.
bool holds_model(Snapshot& snapshot, ModelSize size);

/// The steps of the committed checkpoints, oldest first.
std::vector<std::int64_t> steps_in(const Store& store);

}  // namespace supervise::checkpoint::testing
