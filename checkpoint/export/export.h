// This folder converts a snapshot into one plain file for other tools.
//
// Threads decode the snapshot's chunks, which are written in order to a temporary file. That file is synced and then
// renamed into place. An HDF5 export goes through Hdf5File, and safetensors.h computes the layout of the other format.
#pragma once

#include <filesystem>

#include "checkpoint/io/file_system.h"
#include "checkpoint/io/progress.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {

/// Writes a snapshot as one uncompressed file that needs none of our code: HDF5 for `.h5` or `.hdf5`, or
/// `.safetensors`. `out` is replaced in one step, or left as it was.
///
/// Throws std::invalid_argument for another extension, or for state that the format cannot hold; Damaged; and
/// std::system_error.
void export_snapshot(Snapshot& snapshot, const std::filesystem::path& out, const Progress& progress = {},
                     FileSystem& file_system = real_file_system());

}  // namespace supervise::checkpoint
