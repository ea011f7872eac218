#include "checkpoint/store/store.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "checkpoint/store/chunk_reader.h"
#include "checkpoint/store/file_check.h"
#include "checkpoint/store/manifest_index.h"

namespace supervise::checkpoint {
namespace {

bool is_committed(const Folder& folder, SnapshotId id) {
  const Listing listing = folder.list();
  const auto found = listing.find(id);
  return found != listing.end() && found->second.committed();
}

/// Tells a checkpoint that was retired while `read` ran from one that is damaged.
template <typename Read>
auto unless_gone(const Folder& folder, SnapshotId id, Read read) {
  try {
    return read();
  } catch (const Damaged&) {
    if (is_committed(folder, id)) throw;
    throw Gone(names::shown(names::manifest(id)) + " is no longer there");
  }
}

class StoredSnapshot final : public Snapshot {
 public:
  StoredSnapshot(const Folder& folder, PartialManifest manifest)
      : manifest_(std::move(manifest)), reader_(folder, manifest_.get().summary.files) {
    manifest_.list_rank(0);
  }
  StoredSnapshot(const Folder& folder, SnapshotId id)
      : StoredSnapshot(folder, PartialManifest(read_manifest(folder, id))) {}

  [[nodiscard]] const SnapshotInfo& info() const override { return manifest_.get().summary.info; }
  [[nodiscard]] const Catalog& catalog() const override { return manifest_.get().catalog; }
  [[nodiscard]] const ShardIndex& shards() const override { return manifest_.get().shards; }
  void list_rank(int rank) override { manifest_.list_rank(rank); }
  void read(const Part& part, std::span<std::byte> into) const override {
    const Value& value = catalog().values[part.value];
    const auto with_shard = [&](const Damaged& damage) {
      if (!value.placement) return std::string(damage.what());
      return fmt::format("{}, so rank {}'s shard {} is lost", damage.what(), value.rank, catalog().label(value));
    };
    try {
      reader_.read(manifest_.get().chunks[part.value][part.chunk], value, into);
    } catch (const Missing& missing) {
      throw Missing(with_shard(missing));
    } catch (const Damaged& damage) {
      throw Damaged(with_shard(damage));
    }
  }
  void pin_files() override {
    unless_gone(reader_.folder(), info().id, [this] {
      for (std::size_t file = 0; file < reader_.files().size(); ++file) reader_.pin(file);
    });
  }

 private:
  PartialManifest manifest_;
  ChunkReader reader_;
};

/// Gathers the first problem with each file.
class Findings {
 public:
  explicit Findings(const Folder& folder) : folder_(folder) {}

  /// Runs `check`, which reads `file` for the checkpoint `id`, and returns whether it passed.
  template <typename Check>
  bool passes(SnapshotId id, const std::string& file, Check check) {
    try {
      unless_gone(folder_, id, check);
      return true;
    } catch (const Gone&) {
      return false;
    } catch (const Damaged& error) {
      const std::string shown = names::shown(file);
      std::string_view problem = error.what();
      if (problem.starts_with(shown + " ")) problem.remove_prefix(shown.size() + 1);
      problems_.emplace(shown, problem);
      return false;
    }
  }

  [[nodiscard]] std::vector<Damage> all() const {
    std::vector<Damage> damage;
    damage.reserve(problems_.size());
    for (const auto& [file, problem] : problems_) damage.push_back({file, problem});
    return damage;
  }

 private:
  const Folder& folder_;
  std::map<std::string, std::string> problems_;
};

}  // namespace

Store::Store(const std::filesystem::path& run_dir, FileSystem& file_system) : folder_(run_dir, file_system) {}

std::vector<SnapshotId> Store::ids() const {
  std::vector<SnapshotId> committed;
  for (const auto& [id, entry] : folder_.list()) {
    if (entry.committed()) committed.push_back(id);
  }
  return committed;
}

Checkpoint Store::describe(SnapshotId id) const {
  const Summary summary = unless_gone(folder_, id, [&] { return read_summary(folder_, id); });
  Checkpoint checkpoint{summary.info, summary.raw_bytes, summary.manifest_bytes, summary.full, {}};
  std::vector<std::string> inherited;
  for (const DataFile& file : summary.files) {
    const bool own = summary.owns(file);
    (own ? checkpoint.files : inherited).push_back(names::shown(file.name));
    if (own) checkpoint.stored_bytes += file.size;
  }
  checkpoint.files.push_back(names::shown(names::manifest(id)));
  checkpoint.files.insert(checkpoint.files.end(), inherited.begin(), inherited.end());
  return checkpoint;
}

std::unique_ptr<Snapshot> Store::open(SnapshotId id) const {
  return unless_gone(folder_, id, [&] { return std::make_unique<StoredSnapshot>(folder_, id); });
}

std::unique_ptr<Snapshot> Store::open_for_one_rank(SnapshotId id) const {
  return unless_gone(folder_, id,
                     [&] { return std::make_unique<StoredSnapshot>(folder_, PartialManifest(folder_, id)); });
}

std::vector<Damage> Store::verify(const Progress& progress) const {
  Findings findings(folder_);
  std::vector<Summary> summaries;
  for (const SnapshotId id : ids()) {
    findings.passes(id, names::manifest(id), [&] { summaries.push_back(read_summary(folder_, id)); });
  }
  std::map<DataFile, bool> sound;
  std::uint64_t total = 0;
  for (const Summary& summary : summaries) {
    total += summary.raw_bytes;
    for (const DataFile& file : summary.files) total += sound.emplace(file, false).second ? file.size : 0;
  }
  Meter meter(progress, total);
  for (const Summary& summary : summaries) {
    const SnapshotId id = summary.info.id;
    bool all_sound = true;
    for (const DataFile& file : summary.files) {
      sound[file] = sound[file] || findings.passes(id, file.name, [&] { check_data(folder_, file, meter); });
      all_sound &= sound[file];
    }
    // The files' hashes show only that nothing has changed since the commit. Decoding also shows that it was correct.
    const auto decode = [&] { for_each_part(StoredSnapshot(folder_, id), meter, [](const Part&, Bytes) {}); };
    if (all_sound) findings.passes(id, names::manifest(id), decode);
  }
  meter.finish();
  return findings.all();
}

}  // namespace supervise::checkpoint
