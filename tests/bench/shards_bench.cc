// Plays the ranks of a large sharded job, one at a time. Each has a shard of the same size, however many there are.
//
//   shards_bench RUN_DIR RANKS prepare     commits two checkpoints, and writes all but one rank's share of a third
//   shards_bench RUN_DIR RANKS save|load   does that for the remaining rank, and prints its costs as JSON
#include <fmt/core.h>

#include <chrono>
#include <iostream>

#include "tests/bench/process_status.h"
#include "tests/checkpoint/model.h"

namespace supervise::checkpoint {
namespace {

constexpr int tensors = 128;
constexpr std::int64_t rows = 32;
constexpr std::int64_t columns = 1024;
constexpr int measured_rank = 5;

class Rank {
 public:
  /// The other ranks' values bear on nothing that is measured, and zeros are quick to write.
  Rank(Place place, std::int64_t step)
      : place_(place),
        info_{{1, step}, step, place.ranks},
        values_(place.rank == measured_rank ? testing::noise(size, static_cast<std::uint64_t>(step))
                                            : std::vector<float>(size)) {}

  void save(Store& store) {
    const auto save = [this](StateWriter& out) {
      for (int i = 0; i < tensors; ++i) out.shard(name(i), {data(i), DType::float32, {rows, columns}}, shard());
      out.integer("seed", place_.rank, Scope::resizable);
    };
    store.write_rank_payload(Capture(place_, {{"model", {save, {}}}}), info_, [this](auto, auto) { count_files(); });
  }

  void restore(const Store& store) {
    const auto read = [this](StateReader& in) {
      for (int i = 0; i < tensors; ++i) in.shard(name(i), {data(i), DType::float32, {rows, columns}}, shard());
      in.integer("seed");
      count_files();
    };
    load(*store.open_for_one_rank(info_.id), place_, {{"model", {{}, read}}});
  }

  [[nodiscard]] std::ptrdiff_t descriptors() const { return descriptors_; }

 private:
  static constexpr std::size_t size = tensors * rows * columns;

  static std::string name(int i) { return fmt::format("model.layers.{}.mlp.up_proj.weight", i); }
  float* data(int i) { return values_.data() + i * rows * columns; }
  [[nodiscard]] Shard shard() const { return {{rows * place_.ranks, columns}, {rows * place_.rank, 0}}; }
  void count_files() {
    descriptors_ = std::max(descriptors_, std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));
  }

  Place place_;
  SnapshotInfo info_;
  std::vector<float> values_;
  std::ptrdiff_t descriptors_ = 0;
};

void prepare(Store& store, int ranks) {
  for (std::int64_t step = 1; step <= 3; ++step) {
    for (int rank = 0; rank < ranks; ++rank) {
      if (step < 3 || rank != measured_rank) Rank({rank, ranks}, step).save(store);
    }
    if (step < 3) store.commit({{1, step}, step, ranks});
  }
}

void measure(Store& store, int ranks, bool saves) {
  Rank rank({measured_rank, ranks}, saves ? 3 : 2);
  const std::uint64_t resident = reset_peak_memory();
  const auto start = std::chrono::steady_clock::now();
  saves ? rank.save(store) : rank.restore(store);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::cout << fmt::format(R"({{"time": {}, "memory": {}, "descriptors": {}}})", elapsed.count(),
                           peak_memory_above(resident), rank.descriptors());
}

}  // namespace
}  // namespace supervise::checkpoint

int main(int argc, char** argv) {
  using namespace supervise::checkpoint;
  if (argc != 4) {
    std::cerr << "usage: shards_bench RUN_DIR RANKS prepare|save|load\n";
    return 2;
  }
  Store store(argv[1]);
  const int ranks = std::stoi(argv[2]);
  const std::string_view action = argv[3];
  action == "prepare" ? prepare(store, ranks) : measure(store, ranks, action == "save");
}
