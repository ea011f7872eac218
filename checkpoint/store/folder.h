// The files in RUN_DIR/checkpoints. Each name starts with the id of the snapshot that it was written for.
//
// A marker is created before a snapshot's first data file, and is deleted after its last or replaced by the manifest.
// So data with a marker is garbage from an unfinished commit or deletion, while data with neither is a checkpoint that
// has lost its manifest, and counts as damaged.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/io/file_system.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {

namespace names {

constexpr const char* folder = "checkpoints";

std::string manifest(SnapshotId id);
/// Marks a commit that is under way, and is renamed to become its manifest.
std::string pending(SnapshotId id);
/// What a manifest is renamed to, to mark files that belong to no checkpoint any more.
std::string retired(SnapshotId id);
/// Marks a rank's payload that is being written, and then holds its RankManifest.
std::string rank_manifest(SnapshotId id, int rank);
std::string data(SnapshotId id, std::optional<int> rank, bool full);

/// Returns nothing for a name that is not a data file's.
std::optional<SnapshotId> owner_of_data(std::string_view name);
/// The rank whose payload a data file holds, or 0 if it holds those of all.
int writer_of_data(std::string_view name);
/// The file's path from the run directory.
std::string shown(std::string_view name);

}  // namespace names

/// The files of one snapshot.
struct Entry {
  bool manifest = false;
  bool retired = false;
  std::vector<std::string> markers;
  std::vector<std::string> data;

  [[nodiscard]] bool committed() const { return manifest || markers.empty(); }
  [[nodiscard]] bool has_marker(const std::string& name) const { return std::ranges::count(markers, name) > 0; }
};
using Listing = std::map<SnapshotId, Entry>;

class Folder {
 public:
  /// This is enough for ten million values. Anything larger is some other file, and would only exhaust memory.
  static constexpr std::uint64_t max_manifest_bytes = 1 << 30;

  Folder(const std::filesystem::path& run_dir, FileSystem& file_system);

  /// Leaves out the files that it does not know.
  [[nodiscard]] Listing list() const;
  /// Throws Missing.
  [[nodiscard]] std::unique_ptr<File> open(const std::string& name) const;
  [[nodiscard]] std::string read(const std::string& name) const;

  /// Creates an empty marker, durably, and the folder if need be.
  void create_marker(const std::string& name);
  /// Creates a data file, in place of any that an earlier try left under that name.
  [[nodiscard]] std::unique_ptr<File> create(const std::string& name);
  /// Sets a marker's contents, and creates it if need be. Then it syncs the marker and the folder, so that the data
  /// files that the marker names are durable before it can be renamed to a manifest.
  void fill_marker(const std::string& name, const std::string& bytes);
  void rename(const std::string& from, const std::string& to);
  void sync();

  /// Deletes the data files of uncommitted entries, unless they are `needed`, and then each marker with none left.
  void discard(const std::vector<Entry>& entries, const std::set<std::string>& needed = {});

 private:
  [[nodiscard]] Listing list_once() const;

  std::filesystem::path run_dir_;
  std::filesystem::path path_;
  FileSystem* file_system_;
};

}  // namespace supervise::checkpoint
