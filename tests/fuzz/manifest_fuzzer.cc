// The input stands in for the newest manifest of a real run, and for a rank's share of the next checkpoint.
#include "checkpoint/store/manifest.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/snapshots.h"

namespace supervise::fuzzing {
namespace {

using namespace checkpoint;

constexpr SnapshotInfo next{{1, 4}, 4, 2};
const std::string manifest_path = "/run/" + names::shown(names::manifest({1, 3}));
const std::string rank_manifest_path = "/run/" + names::shown(names::rank_manifest(next.id, 1));

testing::FaultyFileSystem prepared_disk() {
  static const auto prepared = [] {
    testing::FaultyFileSystem disk;
    Store store("/run", disk);
    for (int step = 1; step <= 3; ++step) testing::commit_model(store, model_size, step, 2);
    for (int rank = 0; rank < 2; ++rank) {
      store.write_rank_payload(Capture({rank, 2}, testing::Model(model_size, next.step, rank).tracked()), next);
    }
    return disk;
  }();
  return prepared;
}

}  // namespace

std::vector<std::string> seeds() {
  auto disk = prepared_disk();
  return {unsealed(disk.contents(manifest_path)), unsealed(disk.contents(rank_manifest_path))};
}

void fuzz(std::string_view input) {
  auto disk = prepared_disk();
  Store store("/run", disk);
  disk.contents(manifest_path) = disk.contents(rank_manifest_path) = sealed(input);
  may_refuse([&] { use(*store.open(store.commit(next).info.id)); });
  may_refuse([&] {
    const auto snapshot = store.open({1, 3});
    if (snapshot->raw_bytes() < 1 << 20) use(*snapshot);
    (void)store.verify();
    // Whatever the base says of itself, committing and pruning must not fail.
    const Checkpoint newest = testing::commit_model(store, model_size, 5, 2, testing::Route::per_rank);
    store.prune({.last = 1});
    require(store.ids().back() == newest.info.id);
  });
}

}  // namespace supervise::fuzzing
