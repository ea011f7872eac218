// The input stands in for the newest manifest of a real run, and for a rank's share of the next checkpoint. One that
// begins like a manifest's index stands in for that alone.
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
      store.write_rank_payload(Capture({rank, 2}, testing::Model(model_size, next.step, rank, 2).tracked()), next);
    }
    return disk;
  }();
  return prepared;
}

constexpr std::string_view index_magic = "SUPVINDX";

std::string index_of(const std::string& manifest) {
  const std::size_t start = manifest.rfind(index_magic);
  return unsealed(manifest.substr(start, manifest.size() - start - sizeof(std::uint64_t) - sizeof(Hash)));
}

void load_with_index(std::string_view index) {
  auto disk = prepared_disk();
  std::string& manifest = disk.contents(manifest_path);
  const std::uint64_t size = index.size() + sizeof(Hash);
  manifest = manifest.substr(0, manifest.rfind(index_magic)) + sealed(index);
  manifest = sealed(manifest.append(reinterpret_cast<const char*>(&size), sizeof size));
  Store store("/run", disk);
  may_refuse([&] {
    const auto snapshot = store.open_for_one_rank({1, 3});
    const auto is_small = [](const ShardedTensor& tensor) { return tensor.whole.bytes < 1 << 20; };
    if (std::ranges::all_of(snapshot->shards().tensors, is_small)) use(*snapshot);
  });
  testing::commit_model(store, model_size, 5, 2, testing::Route::per_rank);
  require(testing::holds_model(*store.open_for_one_rank({1, 5}), model_size));
}

}  // namespace

std::vector<std::string> seeds() {
  auto disk = prepared_disk();
  return {unsealed(disk.contents(manifest_path)), unsealed(disk.contents(rank_manifest_path)),
          index_of(disk.contents(manifest_path))};
}

void fuzz(std::string_view input) {
  if (input.starts_with(index_magic)) return load_with_index(input);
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
