#pragma once

#include <optional>

#include "checkpoint/store/base.h"

namespace supervise::checkpoint {

struct Written {
  Summary summary;
  ChunkTable chunks;
};

/// Writes and syncs the data file of a whole snapshot, or of one rank's payload. Throws NotFinite.
Written write_data(Folder& folder, const Contents& contents, const SnapshotInfo& info, std::optional<int> rank,
                   const Base& base, Meter& meter);

}  // namespace supervise::checkpoint
