// What the supervisor and the writer say to each other. Both are always the same program.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

/// Holds the run directory in the writer's environment, and marks the process as the writer.
constexpr const char* writer_variable = "SUPERVISE_WRITER";
/// Names the owner's fence, on node 0.
constexpr const char* fence_variable = "SUPERVISE_FENCE";

/// How long a shared file system may take to show one node what another has written. NFS caches a folder for 60 s.
constexpr Duration longest_invisibility = std::chrono::seconds(90);

namespace job {

/// Commits a snapshot, then applies retention. Carries the slots; without them, the ranks have written their shares.
struct Commit {
  static constexpr const char* kind = "commit";
  checkpoint::SnapshotInfo info;
  int keep_last = 0;
  std::int64_t keep_every = 0;
  std::vector<std::int64_t> keep_steps;
  Duration patience{};  ///< With shares that cannot be seen yet.
  std::vector<checkpoint::SnapshotId> keep_ids;

  void fields(auto& field) {
    field("snapshot", info);
    field("keep_last", keep_last);
    field("keep_every", keep_every);
    field("keep_steps", keep_steps);
    field("patience", patience);
    field("keep_ids", keep_ids);
  }
};

/// Makes the shares in the slots that it carries durable, for a Commit on another node.
struct WriteShares {
  static constexpr const char* kind = "write-shares";
  checkpoint::SnapshotInfo info;

  void fields(auto& field) { field("snapshot", info); }
};

/// Lists the committed checkpoints.
struct List {
  static constexpr const char* kind = "list";
  void fields(auto&) {}
};

/// Deletes what unfinished commits left.
struct Discard {
  static constexpr const char* kind = "discard";
  void fields(auto&) {}
};

struct AbandonAfter {
  static constexpr const char* kind = "abandon-after";
  checkpoint::SnapshotId id;

  void fields(auto& field) { field("snapshot", id); }
};

}  // namespace job

using WriterJob = std::variant<job::Commit, job::WriteShares, job::List, job::Discard, job::AbandonAfter>;

namespace from_writer {

/// The job is getting somewhere.
struct Working {
  static constexpr const char* kind = "working";
  void fields(auto&) {}
};

struct Done {
  static constexpr const char* kind = "done";
  std::optional<Problem> problem;
  checkpoint::SnapshotInfo committed;  ///< An earlier checkpoint, if that one holds the very same state.
  std::uint64_t raw_bytes = 0;
  std::uint64_t stored_bytes = 0;
  std::vector<checkpoint::SnapshotId> listed;  ///< The newest ones, oldest first.

  void fields(auto& field) {
    field("problem", problem);
    field("committed", committed);
    field("raw_bytes", raw_bytes);
    field("stored_bytes", stored_bytes);
    field("listed", listed);
  }
};

}  // namespace from_writer

using FromWriter = std::variant<from_writer::Working, from_writer::Done>;

std::string encode(const WriterJob& message);
std::string encode(const FromWriter& message);

}  // namespace supervise::supervisor
