// What the supervisor and the writer say to each other. Both are always the same program.
#pragma once

#include <boost/describe/class.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "supervisor/protocol/measurements.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

/// Holds the run directory in the writer's environment, and marks the process as the writer.
constexpr const char* writer_variable = "SUPERVISE_WRITER";
/// Names the owner's folder, on node 0.
constexpr const char* owner_folder_variable = "SUPERVISE_OWNER_FOLDER";

/// How long a shared file system may take to show one node what another has written. NFS caches a folder for 60 s.
constexpr Duration max_visibility_delay = std::chrono::seconds(90);

namespace job {

/// The second step of a commit, on the head node: publishes the manifest, then applies retention.
struct Commit {
  static constexpr const char* kind = "commit";
  checkpoint::SnapshotInfo snapshot;
  int keep_last = 0;
  std::int64_t keep_every = 0;
  std::vector<std::int64_t> keep_steps;
  Duration patience{};  ///< With data that cannot be seen yet.
  std::vector<checkpoint::SnapshotId> keep_ids;
};
BOOST_DESCRIBE_STRUCT(Commit, (), (snapshot, keep_last, keep_every, keep_steps, patience, keep_ids))

/// The first step of a commit, on every node: makes the data in the node's slots durable. It carries those slots.
struct WriteData {
  static constexpr const char* kind = "write-data";
  checkpoint::SnapshotInfo snapshot;
};
BOOST_DESCRIBE_STRUCT(WriteData, (), (snapshot))

/// Lists the committed checkpoints.
struct List {
  static constexpr const char* kind = "list";
};

/// Deletes what unfinished commits left.
struct Discard {
  static constexpr const char* kind = "discard";
  std::optional<checkpoint::SnapshotId> snapshot;  ///< Only this one's files. Without it, nobody may be writing any.
};
BOOST_DESCRIBE_STRUCT(Discard, (), (snapshot))

struct AbandonAfter {
  static constexpr const char* kind = "abandon-after";
  checkpoint::SnapshotId snapshot;
};
BOOST_DESCRIBE_STRUCT(AbandonAfter, (), (snapshot))

}  // namespace job

using WriterJob = std::variant<job::Commit, job::WriteData, job::List, job::Discard, job::AbandonAfter>;

namespace from_writer {

/// The job is getting somewhere.
struct Working {
  static constexpr const char* kind = "working";
};

struct Done {
  static constexpr const char* kind = "done";
  std::optional<Problem> problem;
  checkpoint::SnapshotInfo committed;  ///< An earlier checkpoint, if that one holds the very same state.
  std::uint64_t raw_bytes = 0;
  std::uint64_t stored_bytes = 0;
  std::vector<checkpoint::SnapshotId> listed;  ///< The newest ones, oldest first.
  std::optional<DiskSpace> disk = {};          ///< After a commit.
};
BOOST_DESCRIBE_STRUCT(Done, (), (problem, committed, raw_bytes, stored_bytes, listed, disk))

}  // namespace from_writer

using FromWriter = std::variant<from_writer::Working, from_writer::Done>;

}  // namespace supervise::supervisor
