// This folder converts a snapshot into plain files for other tools, with each sharded tensor whole.
//
// Threads decode the snapshot's chunks, which are written in order to a temporary file. That file is synced and then
// renamed into place. An HDF5 export goes through Hdf5File, and safetensors.h computes the layout of the other format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/io/file_system.h"
#include "checkpoint/io/progress.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {

/// Which values go into safetensors, and into how many files.
struct ExportOptions {
  /// A value of rank 0, and the name that it gets.
  struct Renamed {
    std::string tracked;
    std::string value;
    std::string name;
  };

  /// With more bytes than this, OUT.safetensors becomes OUT-00001-of-0000N.safetensors and so on, which
  /// OUT.safetensors.index.json lists. A tensor is never split.
  std::uint64_t max_part_bytes = 5'000'000'000;
  std::optional<std::vector<Renamed>> only = {};  ///< By default it is all values, under their paths.
};

/// Writes a snapshot uncompressed, so that it needs none of our code: as HDF5 for `.h5` or `.hdf5`, or as
/// `.safetensors`. No earlier export is touched before all files are complete. Returns the file to open.
///
/// Throws std::invalid_argument for another extension, or for state that the format cannot hold; Damaged; and
/// std::system_error.
std::filesystem::path export_snapshot(Snapshot& snapshot, const std::filesystem::path& out,
                                      const Progress& progress = {}, FileSystem& file_system = real_file_system(),
                                      const ExportOptions& options = {});

}  // namespace supervise::checkpoint
