#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/codec/hash.h"
#include "checkpoint/state/catalog.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {

/// The digest of a value that was not sampled.
inline constexpr Hash no_digest{};

/// Lists every value that one rank saved. The rank's payload has the bytes of only those whose `rank` is its own.
struct RankCatalog {
  int rank = 0;
  Catalog catalog;
  std::vector<Hash> digests;  ///< A fingerprint of each replicated value, if there are other ranks to compare with.
  /// The same for shards that other ranks hold too, by their labels. The catalog lists only those that this rank
  /// stores.
  std::map<std::string, Hash> shard_digests = {};

  [[nodiscard]] bool has_shards() const { return !shard_digests.empty() || catalog.has_shards(); }
};

/// One rank's part of a snapshot, in the trainer's memory or in a slot. Messages and file names call it a share.
class RankPayload : public Contents {
 public:
  [[nodiscard]] virtual const RankCatalog& rank_catalog() const = 0;
  [[nodiscard]] const Catalog& catalog() const final { return rank_catalog().catalog; }
  [[nodiscard]] bool has(const Value& value) const final { return value.rank == rank_catalog().rank; }
};

void write_info(WireWriter& out, const SnapshotInfo& info);
SnapshotInfo read_info(WireReader& in);

/// The envelope must name the feature if the rank has shards.
void write_rank_catalog(WireWriter& out, const RankCatalog& of_rank);
RankCatalog read_rank_catalog(WireReader& in, int ranks);

/// Merges the catalogs of all ranks, given in rank order: rank 0's values, then each other rank's own. It also checks
/// that all ranks agree on the replicated values, and on the shards that several hold.
class CatalogMerger {
 public:
  /// Returns where each of the rank's values is in the merged catalog. Throws RanksDisagree.
  std::vector<std::size_t> add(RankCatalog of_rank);

  [[nodiscard]] Catalog& catalog() { return merged_.catalog; }

 private:
  void check_replicated(const RankCatalog& of_rank, const std::vector<std::size_t>& theirs) const;
  void check_replicas(const RankCatalog& of_rank);

  RankCatalog merged_;
  std::map<std::string, std::pair<int, Hash>> first_replicas_;  ///< By label: a rank that holds it, and its digest.
  std::vector<std::size_t> replicated_;
};

}  // namespace supervise::checkpoint
