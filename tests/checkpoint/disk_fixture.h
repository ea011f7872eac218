#pragma once

#include <gmock/gmock.h>

#include <algorithm>

#include "tests/checkpoint/faulty_file_system.h"
#include "tests/checkpoint/model.h"

namespace supervise::checkpoint::testing {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

inline FaultyFileSystem disk_with_run_dir() {
  FaultyFileSystem disk;
  disk.make_folder("/run");
  disk.sync_folder("/");
  return disk;
}

/// Whether there are two sound checkpoints that share no file.
inline bool has_independent_pair(const Store& store) {
  const auto damage = store.verify();
  std::vector<std::vector<std::string>> sound;
  for (const SnapshotId id : store.ids()) {
    std::vector<std::string> files;
    try {
      files = store.describe(id).files;
    } catch (const Damaged&) {
      continue;
    }
    const auto needs = [&](const std::string& file) { return std::count(files.begin(), files.end(), file) > 0; };
    if (std::any_of(damage.begin(), damage.end(), [&](const Damage& each) { return needs(each.file); })) continue;
    for (const auto& other : sound) {
      if (std::none_of(other.begin(), other.end(), needs)) return true;
    }
    sound.push_back(files);
  }
  return false;
}

/// A store on a disk in memory, with tests that run once for each Route.
class EachRoute : public ::testing::TestWithParam<Route> {
 public:
  static constexpr int ranks = 2;

  static auto routes() { return ::testing::Values(Route::whole, Route::per_rank, Route::sharded); }
  static std::string name(const ::testing::TestParamInfo<Route>& each) {
    return each.param == Route::whole ? "Whole" : each.param == Route::per_rank ? "PerRank" : "Sharded";
  }

  Checkpoint commit(Store& into, std::int64_t step) const { return commit_model(into, size, step, ranks, GetParam()); }

  void train(std::int64_t first, std::int64_t last, const Retention& retention = {}) {
    for (auto step = first; step <= last; ++step) {
      store.prune(retention, {}, commit(store, step).just_read);
    }
  }

  ModelSize size{.frozen = 600, .trained = 600, .sharded_rows = GetParam() == Route::sharded ? 100 : 0};
  FaultyFileSystem disk = disk_with_run_dir();
  Store store{"/run", disk};
};

}  // namespace supervise::checkpoint::testing
