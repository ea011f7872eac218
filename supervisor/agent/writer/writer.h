// The writer is the process that moves snapshots from slots to the disk. Each node has one.
//
// The supervisor sends it one job at a time, with the descriptors of any slots. A commit takes two jobs: WriteData
// has each node's writer make the data in its slots durable, and Commit then has node 0's writer publish the manifest
// and apply retention. During a job the writer sends heartbeats, and at the end it reports the result.
//
// It is a separate process so that a stalled disk or a crash in HDF5 cannot stop supervision. The supervisor replaces a
// writer that dies or falls silent and sends the job again, so every job must be safe to repeat.
#pragma once

#include <filesystem>
#include <optional>

namespace supervise::supervisor {

/// Does the jobs that arrive on standard input until that closes, and returns the exit code.
/// Node 0's writer gets the owner's folder, which stops its commits and deletions once another owner has taken over.
int run_writer(const std::filesystem::path& run_dir, const std::optional<std::filesystem::path>& owner_folder);

}  // namespace supervise::supervisor
