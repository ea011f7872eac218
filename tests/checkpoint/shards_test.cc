// Sharded tensors: saved in one cut, and loaded in another.
#include <rapidcheck.h>

#include <numeric>

#include "checkpoint/export/export.h"
#include "checkpoint/slot/step_record.h"
#include "checkpoint/state/whole_tensors.h"
#include "tests/checkpoint/disk_fixture.h"

namespace supervise::checkpoint::testing {
namespace {

/// What each element of a tensor holds is its own row-major index.
std::vector<std::int32_t> elements_of(const Box& box, const Extents& whole) {
  const Extents strides = row_major_strides(whole);
  std::vector<std::int32_t> elements;
  for (std::int64_t i = 0; i < box.volume(); ++i) {
    std::int64_t index = 0;
    for (std::int64_t rest = i, axis = std::ssize(whole) - 1; axis >= 0; --axis) {
      const auto at = static_cast<std::size_t>(axis);
      index += (box.offset[at] + rest % box.shape[at]) * strides[at];
      rest /= box.shape[at];
    }
    elements.push_back(static_cast<std::int32_t>(index));
  }
  return elements;
}

/// Each of its axes either cuts one axis of the tensor, as torch.chunk() does, or replicates.
struct Mesh {
  struct Axis {
    int size = 1;
    std::optional<std::size_t> cuts;
  };
  std::vector<Axis> axes;

  [[nodiscard]] int ranks() const {
    return std::accumulate(axes.begin(), axes.end(), 1, [](int n, const Axis& axis) { return n * axis.size; });
  }

  [[nodiscard]] std::pair<Box, Shard> piece(const Extents& whole, int rank) const {
    Box box = Box::all_of(whole);
    Shard shard{whole, {}};
    for (const auto& [size, cuts] : axes) {
      const int index = std::exchange(rank, rank / size) % size;
      if (!cuts) {
        shard.replica = shard.replica * size + index;
        shard.replicas *= size;
        continue;
      }
      const std::int64_t chunk = (box.shape[*cuts] + size - 1) / size;
      const std::int64_t skipped = std::min(chunk * index, box.shape[*cuts]);
      box.offset[*cuts] += skipped;
      box.shape[*cuts] = std::min(chunk, box.shape[*cuts] - skipped);
    }
    shard.offset = box.offset;
    return {box, shard};
  }
};

void save_piece(StateWriter& out, const Box& box, const Shard& shard) {
  const auto elements = std::make_shared<std::vector<std::int32_t>>(elements_of(box, shard.whole));
  out.shard("w", {elements->data(), DType::int32, box.shape, {}, elements}, shard);
}

std::vector<std::vector<Tracked>> savers(const Mesh& mesh, const Extents& whole) {
  std::vector<std::vector<Tracked>> ranks;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const auto save = [=](StateWriter& out) {
      const auto [box, shard] = mesh.piece(whole, rank);
      save_piece(out, box, shard);
      out.integer("rank", rank, Scope::resizable);
    };
    ranks.push_back({{"model", {save, {}}}});
  }
  return ranks;
}

Checkpoint commit_by_rank(Store& store, const std::vector<std::vector<Tracked>>& ranks, std::int64_t step = 1) {
  const SnapshotInfo info{{1, step}, step, static_cast<int>(ranks.size())};
  for (int rank = 0; const auto& tracked : ranks)
    store.write_rank_payload(Capture({rank++, info.ranks}, tracked), info);
  return store.commit(info);
}

/// With `spaced`, it loads into every second element of a buffer.
bool loads_its_piece(Snapshot& snapshot, const Mesh& mesh, const Extents& whole, int rank, bool spaced = false) {
  const auto [box, shard] = mesh.piece(whole, rank);
  const std::size_t gap = spaced ? 2 : 1;
  std::vector<std::int32_t> memory(static_cast<std::size_t>(box.volume()) * gap, -1);
  std::vector<std::int32_t> expected = memory;
  for (std::size_t i = 0; const std::int32_t element : elements_of(box, whole)) expected[gap * i++] = element;
  Extents strides = row_major_strides(box.shape);
  for (std::int64_t& stride : strides) stride *= static_cast<std::int64_t>(gap);
  const auto read = [&](StateReader& in) {
    in.shard("w", {memory.data(), DType::int32, box.shape, strides}, shard);
    if (in.has("rank")) in.skip("rank");
  };
  load(snapshot, {rank, mesh.ranks()}, {{"model", {{}, read}}});
  return memory == expected;
}

template <typename Integer>
Integer any_in(Integer low, Integer high) {
  return *rc::gen::resize(100, rc::gen::inRange<Integer>(low, high + 1));
}

/// One in eight has shards of several chunks.
Extents any_shape() {
  Extents shape(any_in<std::size_t>(0, 4));
  for (std::int64_t& extent : shape) extent = any_in(0, 40) == 0 ? 0 : any_in(1, 7);
  if (const std::int64_t volume = Box::all_of(shape).volume(); volume > 0 && !shape.empty() && any_in(0, 7) == 0)
    shape[any_in<std::size_t>(0, shape.size() - 1)] *= any_in(150'000, 500'000) / volume;
  return shape;
}

Mesh any_mesh(std::size_t dimensions) {
  Mesh mesh{std::vector<Mesh::Axis>(any_in<std::size_t>(1, 3))};
  for (Mesh::Axis& axis : mesh.axes) {
    axis.size = any_in(1, mesh.axes.size() == 1 ? 9 : 3);
    if (const auto cuts = any_in<std::size_t>(0, dimensions); cuts < dimensions) axis.cuts = cuts;
  }
  return mesh;
}

Mesh rows_on(int ranks) { return {{{ranks, 0}}}; }

/// Counts the bytes that are read from each kind of file.
class CountingFileSystem final : public FileSystem {
 public:
  explicit CountingFileSystem(FileSystem& disk) : disk_(disk) {}

  std::unique_ptr<File> open(const std::filesystem::path& path, Access access) override {
    return std::make_unique<Counted>(disk_.open(path, access), read[path.extension()]);
  }
  std::vector<std::string> list(const std::filesystem::path& folder) override { return disk_.list(folder); }
  void make_folder(const std::filesystem::path& folder) override { disk_.make_folder(folder); }
  void rename(const std::filesystem::path& from, const std::filesystem::path& to) override { disk_.rename(from, to); }
  void remove(const std::filesystem::path& path) override { disk_.remove(path); }
  void sync_folder(const std::filesystem::path& folder) override { disk_.sync_folder(folder); }

  std::map<std::string, std::atomic<std::uint64_t>> read;

 private:
  class Counted final : public File {
   public:
    Counted(std::unique_ptr<File> file, std::atomic<std::uint64_t>& count) : file_(std::move(file)), count_(count) {}
    std::size_t read(std::uint64_t offset, std::span<std::byte> into) override {
      count_ += into.size();
      return file_->read(offset, into);
    }
    void write(std::uint64_t offset, std::span<const std::byte> data) override { file_->write(offset, data); }
    std::uint64_t size() override { return file_->size(); }
    void truncate(std::uint64_t size) override { file_->truncate(size); }
    void sync() override { file_->sync(); }

   private:
    std::unique_ptr<File> file_;
    std::atomic<std::uint64_t>& count_;
  };

  FileSystem& disk_;
};

class Shards : public ::testing::Test {
 protected:
  static void stage_pieces(const std::vector<std::pair<Box, Shard>>& pieces) {
    std::vector<std::vector<Tracked>> ranks;
    ranks.reserve(pieces.size());
    for (const auto& [box, shard] : pieces)
      ranks.push_back({{"model", {[&](StateWriter& out) { save_piece(out, box, shard); }, {}}}});
    stage(ranks, {1, 1}, 1);
  }

  FaultyFileSystem disk = disk_with_run_dir();
  CountingFileSystem counting{disk};
  Store store{"/run", counting};
};

TEST_F(Shards, AnyShapeIsCutAnewBetweenAnyMeshesAndStoredOnce) {
  EXPECT_TRUE(rc::check([] {
    const Extents whole = any_shape();
    const Mesh from = any_mesh(whole.size());
    const Mesh to = any_mesh(whole.size());
    FaultyFileSystem fresh = disk_with_run_dir();
    Store run("/run", fresh);
    const int route = any_in(0, 2);
    std::unique_ptr<Snapshot> staged = route < 2 ? stage(savers(from, whole), {1, 1}, 1) : nullptr;
    if (route > 0) {
      const Checkpoint saved = staged ? commit_snapshot(run, *staged) : commit_by_rank(run, savers(from, whole));
      RC_ASSERT(std::cmp_equal(saved.raw_bytes, 4 * Box::all_of(whole).volume() + 8L * from.ranks()));
    }
    const bool spaced = any_in(0, 1) == 1;
    for (int rank = 0; rank < to.ranks(); ++rank) {
      const auto stored = route > 0 ? run.open_for_one_rank({1, 1}) : nullptr;
      RC_ASSERT(loads_its_piece(stored ? *stored : *staged, to, whole, rank, spaced));
    }
    const auto stored = route > 0 ? run.open_for_one_rank({1, 1}) : nullptr;
    WholeTensors joined(stored ? *stored : *staged);
    RC_ASSERT(loads_its_piece(joined, to, whole, to.ranks() - 1));
    RC_ASSERT(loads_its_piece(joined, Mesh{}, whole, 0));
  }));
}

TEST_F(Shards, ARankMayHoldSeveralPiecesAndTheyAreListedUnderOneName) {
  const Extents whole{4, 3};
  std::vector<std::vector<Tracked>> ranks;
  for (const std::int64_t first : {0, 1}) {
    const auto save = [=](StateWriter& out) {
      for (const std::int64_t row : {first, first + 2}) save_piece(out, {{row, 0}, {1, 3}}, {whole, {row, 0}});
      out.integer("step", 1, Scope::replicated);
    };
    ranks.push_back({{"model", {save, {}}}});
  }
  commit_by_rank(store, ranks);
  std::vector<std::int32_t> all(12);
  const auto read = [&](StateReader& in) {
    EXPECT_THAT(in.names(), ElementsAre("step", "w"));
    EXPECT_EQ(std::pair(in.is_sharded("step"), in.is_sharded("w")), std::pair(false, true));
    EXPECT_EQ(in.describe("w"), (TensorInfo{DType::int32, whole}));
    EXPECT_THROW(in.shard("w", {all.data(), DType::int32, {1, 3}}, {{5, 3}, {0, 0}}), StateMismatch);
    EXPECT_THROW(in.shard("w", {all.data(), DType::int32, {2, 3}}, {whole, {3, 0}}), std::invalid_argument);
    in.tensor("w", {all.data(), DType::int32, whole});
    in.skip("step");
  };
  load(*store.open_for_one_rank({1, 1}), {}, {{"model", {{}, read}}});
  EXPECT_EQ(all, elements_of(Box::all_of(whole), whole));
}

TEST_F(Shards, ThoseThatDoNotFitTogetherAreRefusedByName) {
  const auto rows = [](std::int64_t begin, std::int64_t end, std::int64_t whole = 6) {
    return std::pair(Box{{begin}, {end - begin}}, Shard{{whole}, {begin}});
  };
  const auto refused = [](const char* why) {
    return ThrowsMessage<RanksDisagree>(AllOf(HasSubstr("'w'"), HasSubstr(why)));
  };
  EXPECT_THAT([&] { stage_pieces({rows(0, 2), rows(3, 6)}); }, refused("only 5 of its 6 elements"));
  EXPECT_THAT([&] { stage_pieces({rows(0, 3), rows(2, 5)}); }, refused("ranks 0 and 1 both store [2:3]"));
  EXPECT_THAT([&] { stage_pieces({rows(0, 3), rows(3, 6, 7)}); }, refused("int32 [7] on rank 1"));
  EXPECT_THAT([&] { stage_pieces({rows(4, 7)}); }, ThrowsMessage<std::invalid_argument>(HasSubstr("does not lie in")));
}

TEST_F(Shards, ReplicasThatHaveDriftedApartAreRefused) {
  const std::vector<float> weights{1, 2};
  std::vector<std::vector<Tracked>> ranks;
  for (const int rank : {0, 1}) {
    const auto save = [&, rank](StateWriter& out) {
      out.shard("w", {&weights[static_cast<std::size_t>(rank)], DType::float32, {1}}, {{1}, {0}, 2, rank});
    };
    ranks.push_back({{"model", {save, {}}}});
  }
  const auto refused =
      ThrowsMessage<RanksDisagree>(HasSubstr("'w'[0:1] in 'model' is saved as a replica, but differs"));
  EXPECT_THAT([&] { stage(ranks, {1, 1}, 1); }, refused);
  EXPECT_THAT([&] { commit_by_rank(store, ranks); }, refused);
}

TEST_F(Shards, AMissingOrDamagedOneIsNamedAndTroublesOnlyThoseWhoWantIt) {
  const Extents whole{300, 10};
  commit_by_rank(store, savers(rows_on(3), whole));
  const auto loads = [&](int rank) {
    return loads_its_piece(*store.open_for_one_rank({1, 1}), rows_on(6), whole, rank);
  };
  std::string& file = disk.contents("/run/checkpoints/000001-000001.rank1.h5");
  std::ranges::fill(file, 'x');
  disk.remove("/run/checkpoints/000001-000001.rank2.h5");
  EXPECT_TRUE(loads(1));
  EXPECT_THAT([&] { loads(2); },
              ThrowsMessage<Damaged>(HasSubstr("rank 1's shard 'w'[100:200, 0:10] in 'model' is lost")));
  EXPECT_THAT([&] { loads(5); },
              ThrowsMessage<Missing>(AllOf(HasSubstr("rank2.h5 is missing"), HasSubstr("[200:300"))));
}

TEST_F(Shards, NoFlippedByteInAManifestMakesARankLoadSomethingElse) {
  const Extents whole{6, 2};
  commit_by_rank(store, savers(rows_on(3), whole));
  std::string& manifest = disk.contents("/run/checkpoints/000001-000001.manifest");
  std::size_t refused = 0;
  for (char& byte : manifest) {
    byte ^= 1;
    try {
      for (const int rank : {0, 1, 2})
        ASSERT_TRUE(loads_its_piece(*store.open_for_one_rank({1, 1}), rows_on(3), whole, rank));
    } catch (const Damaged&) {
      ++refused;
    }
    byte ^= 1;
  }
  EXPECT_EQ(refused, manifest.size() - sizeof(Hash)) << "no rank needs the checksum of the whole";
}

TEST_F(Shards, ARankReadsOnlyItsOwnPartOfTheManifestAndOfTheData) {
  constexpr int ranks = 64;
  const std::vector<float> weights = noise(1000, 1);
  std::vector<std::vector<Tracked>> tracked;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto save = [&, rank](StateWriter& out) {
      for (int i = 0; i < 50; ++i)
        out.shard(std::to_string(i), {weights.data(), DType::float32, {1000}}, {{ranks * 1000L}, {rank * 1000L}});
    };
    tracked.push_back({{"model", {save, {}}}});
  }
  commit_by_rank(store, tracked);
  counting.read.clear();
  const auto read = [&](StateReader& in) {
    std::vector<float> loaded(1000);
    for (const std::string& name : in.names())
      in.shard(name, {loaded.data(), DType::float32, {1000}}, {{ranks * 1000L}, {7000}});
    EXPECT_EQ(loaded, weights);
  };
  load(*store.open_for_one_rank({1, 1}), {7, ranks}, {{"model", {{}, read}}});
  EXPECT_LT(counting.read[".h5"], 50 * 4000U);
  EXPECT_LT(counting.read[".manifest"], disk.contents("/run/checkpoints/000001-000001.manifest").size() / 10);
}

TEST_F(Shards, RetentionReadsNoDataThatTheRanksHaveCheckedUnlessOneFoundDamage) {
  const ModelSize size{.frozen = 600, .trained = 600, .sharded_rows = 100};
  const auto bytes_read_by_prune = [&](std::int64_t step) {
    const Checkpoint saved = commit_model(store, size, step, 3, Route::per_rank);
    counting.read.clear();
    store.prune({.last = 1}, {}, saved.just_read);
    return counting.read[".h5"].load();
  };
  for (std::int64_t step = 1; step <= 10; ++step) EXPECT_EQ(bytes_read_by_prune(step), 0U) << step;
  EXPECT_LT(store.ids().size(), 6U);

  // Step 9 is the newest of the other chain, on which retention would rely.
  disk.contents("/run/" + store.describe({1, 9}).files[2]).back() ^= 1;
  std::uint64_t read = 0;
  for (std::int64_t step = 11; step <= 13; ++step) read += bytes_read_by_prune(step);
  EXPECT_GT(read, 0U);
  EXPECT_TRUE(has_independent_pair(store));
}

TEST_F(Shards, AStepRecordGivesItsOwnRanksShardsAndNoOthers) {
  // The first is copied into the record, and the second only pointed to.
  for (const Extents& whole : {Extents{6, 2}, Extents{6, 200'000}}) {
    const SnapshotInfo info{{1, whole[1]}, whole[1], 2};
    for (int rank = 0; const auto& tracked : savers(rows_on(2), whole)) {
      const auto record = StepRecord::make(tracked, 1, {1 << 20, true, {}});
      std::optional<Slot> slot;
      const auto owners = record->copy_into([&](std::uint64_t bytes) -> Slot& { return slot.emplace(bytes); });
      slot->end_fill();
      EXPECT_EQ(owners.empty(), whole[1] == 2);
      const auto write = [&](const Capture& payload) { store.write_rank_payload(payload, info); };
      EXPECT_THROW(record->with_payload({1 - rank, 2}, slot->fd(), std::vector{slot->fd()}, write), Damaged);
      record->with_payload({rank++, 2}, slot->fd(), std::nullopt, write);
    }
    EXPECT_TRUE(loads_its_piece(*store.open(store.commit(info).info.id), Mesh{}, whole, 0));
  }
}

TEST_F(Shards, AnExportHoldsWholeTensorsAndIsDividedWhenLarge) {
  const Extents whole{5, 4};
  commit_by_rank(store, savers({{{2, 1}}}, whole));
  export_snapshot(*store.open({1, 1}), "/run/all.safetensors", {}, disk);
  const auto elements = elements_of(Box::all_of(whole), whole);
  const std::string bytes(reinterpret_cast<const char*>(elements.data()), 4 * elements.size());
  EXPECT_THAT(disk.contents("/run/all.safetensors"),
              AllOf(HasSubstr(R"("model/w":{"dtype":"I32","shape":[5,4])"), HasSubstr(bytes)));

  EXPECT_EQ(export_snapshot(*store.open({1, 1}), "/run/all.safetensors", {}, disk, {.max_part_bytes = 16}),
            "/run/all.safetensors.index.json");
  EXPECT_THAT(disk.list("/run"), ElementsAre("all-00001-of-00002.safetensors", "all-00002-of-00002.safetensors",
                                             "all.safetensors.index.json", "checkpoints"));
  EXPECT_THAT(disk.contents("/run/all-00002-of-00002.safetensors"), HasSubstr(bytes));
  EXPECT_THAT(disk.contents("/run/all.safetensors.index.json"),
              AllOf(HasSubstr(R"("total_size": 96)"), HasSubstr(R"("model/w": "all-00002-of-00002.safetensors")")));
}

}  // namespace
}  // namespace supervise::checkpoint::testing
