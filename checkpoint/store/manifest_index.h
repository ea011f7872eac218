// Lets a rank read its own part of a manifest, and pass over those of a thousand others. See docs/format.md.
//
// A manifest lists the values rank by rank, and then their chunks in the same order. So a rank's part is two ranges
// of bytes. An index at the end of the file gives their sizes and their hash, and says which ranks store which shards.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/manifest.h"

namespace supervise::checkpoint {

/// Where one rank's values, and their chunks, are in a manifest. Rank 0's include the replicated ones.
struct RankSection {
  std::size_t values = 0;
  std::uint64_t value_bytes = 0;
  std::uint64_t chunk_bytes = 0;
};

/// Appends the index to a manifest that ends with the chunks of these sections.
void append_index(WireWriter& manifest, const std::vector<RankSection>& sections, const ShardIndex& shards);

/// A manifest whose catalog lists only the ranks that have been asked for. One with no index is read whole.
/// Every method throws Damaged or Unsupported.
class PartialManifest {
 public:
  /// Reads the summary and the index.
  PartialManifest(const Folder& folder, SnapshotId id);
  explicit PartialManifest(Manifest whole) : manifest_(std::move(whole)) {}

  /// Adds a rank's values to the catalog, unless they are there. Rank 0's are always added first.
  void list_rank(int rank);

  [[nodiscard]] Manifest& get() { return manifest_; }
  [[nodiscard]] const Manifest& get() const { return manifest_; }

 private:
  struct Section {
    RankSection size;
    Hash hash = {};
    std::size_t first_value = 0;
    std::uint64_t values_at = 0;  ///< Both count from the first of their kind.
    std::uint64_t chunks_at = 0;
    bool listed = false;
  };

  [[nodiscard]] std::optional<std::string> find_index() const;
  void read_index(std::string_view bytes, SnapshotId id);
  [[nodiscard]] std::string read_range(std::uint64_t offset, std::uint64_t size) const;

  std::string shown_;
  std::unique_ptr<File> file_;  ///< It stays open, since retention may rename the manifest.
  Manifest manifest_;
  std::vector<Section> sections_;  ///< Empty if the manifest has been read whole.
  std::uint64_t values_start_ = 0;
  std::uint64_t chunks_start_ = 0;
};

}  // namespace supervise::checkpoint
