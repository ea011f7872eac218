// A slot holds a Header, then the bytes of each value in the rank's payload, and then a table with the SnapshotInfo and
// the RankCatalog. A reader computes each value's offset from that table.
#pragma once

#include <cstdint>
#include <string_view>

#include "checkpoint/state/rank_payload.h"

namespace supervise::checkpoint::slot_layout {

inline constexpr std::string_view magic = "SUPVSLOT";
inline constexpr std::uint64_t alignment = 64;
inline constexpr std::uint64_t first_value = alignment;

struct Header {
  std::uint64_t fill = 0;  ///< Counts the slot's fills. It is 0 during a fill, which marks the slot invalid.
  std::uint64_t table_offset = 0;
  std::uint64_t table_size = 0;
};

/// The room that a value takes in a rank's slot.
inline std::uint64_t room_for(const Value& value, int rank) {
  return value.rank != rank || value.tied ? 0 : (value.bytes + alignment - 1) / alignment * alignment;
}

inline std::uint64_t size_for(const RankCatalog& of_rank) {
  constexpr std::uint64_t envelope_and_info = 128;
  std::uint64_t size = first_value + envelope_and_info + catalog_bound(of_rank.catalog);
  for (const Value& value : of_rank.catalog.values) size += room_for(value, of_rank.rank);
  for (const auto& [label, digest] : of_rank.shard_digests) size += label.size() + 2 * sizeof digest;
  return size + of_rank.digests.size() * sizeof(Hash);
}

}  // namespace supervise::checkpoint::slot_layout
