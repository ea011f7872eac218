// All that the coordinator can make happen. Each order is addressed to one node, and is the same value whether it stays
// in the process or crosses the network. reports.h has the answers.
#pragma once

#include <boost/describe/class.hpp>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "supervisor/protocol/attempt_plan.h"
#include "supervisor/protocol/events.h"
#include "supervisor/protocol/measurements.h"
#include "supervisor/protocol/membership.h"
#include "supervisor/protocol/tone.h"
#include "supervisor/protocol/worker_messages.h"
#include "supervisor/protocol/writer_messages.h"

namespace supervise::supervisor {
namespace order {

// To the head node, as the owner of the run directory.

/// Append to the journal. Answered by Journalled.
struct Record {
  Event event;
};
BOOST_DESCRIBE_STRUCT(Record, (), (event))

struct Say {
  Tone tone = Tone::note;
  std::string text;
};
BOOST_DESCRIBE_STRUCT(Say, (), (tone, text))

/// Show where the attempt stands to `status` and to monitoring.
struct Publish {
  Live live;
};
BOOST_DESCRIBE_STRUCT(Publish, (), (live))

/// End the supervisors of all nodes.
struct Exit {
  int code = 0;
};
BOOST_DESCRIBE_STRUCT(Exit, (), (code))

/// Work out where the next attempt resumes, and its settings. Answered by Prepared or Failed.
struct Prepare {
  LaunchRequest request;
  bool find_port = false;
};
BOOST_DESCRIBE_STRUCT(Prepare, (), (request, find_port))

/// Read what an attempt left on disk when its supervisor was killed. Answered by Ended.
struct Recover {
  LaunchRequest request;
  int processes = 1;
};
BOOST_DESCRIBE_STRUCT(Recover, (), (request, processes))

// To a node other than the head node, about its part in an elastic run.

/// Print this in the node's own log.
struct Notify {
  std::string text;
};
BOOST_DESCRIBE_STRUCT(Notify, (), (text))

/// The run goes on without this node. If it is still in touch, it exits. Another node may then join with its number.
struct Remove {
  int exit_code = 0;
};
BOOST_DESCRIBE_STRUCT(Remove, (), (exit_code))

// To any node, about its pool.

/// Answered by Started or Failed.
struct Start {
  std::int64_t attempt = 0;
  std::int64_t restarts = 0;
  NodeAssignment assignment;
  bool own_ranks = false;  ///< There is no -n, so the trainer starts its own ranks and gets no rank variables.
  std::vector<Setting> settings;
  std::optional<std::int64_t> open_files;
  bool expandable_segments = false;
  std::string master_addr;
  std::optional<int> master_port;
  std::string run_id;
  std::filesystem::path run_dir;  ///< As the head node sees it. Settings may name files in it.
  bool attach = true;
  std::optional<Invocation> invocation = {};  ///< As in the LaunchRequest.
};
BOOST_DESCRIBE_STRUCT(Start, (),
                      (attempt, restarts, assignment, own_ranks, settings, open_files, expandable_segments, master_addr,
                       master_port, run_id, run_dir, attach, invocation))

struct Signal {
  int signal = 0;
};
BOOST_DESCRIBE_STRUCT(Signal, (), (signal))

/// Make every rank print its stack and die.
struct DumpStacks {};

/// Answered by Sampled.
struct Sample {};

/// Kill whatever is still alive after `grace`. A later End may shorten that. Answered by Ended.
struct End {
  Duration grace{};
  std::optional<LaunchRequest> request;  ///< With this, the result also tells of a wrapped trainer's own checkpoints.
};
BOOST_DESCRIBE_STRUCT(End, (), (grace, request))

// To any node, about its Workers, slots and writer.

/// Answers a report::Hello with Welcome or Refused.
struct Answer {
  std::int64_t connection = 0;
  ToRank message;
};
BOOST_DESCRIBE_STRUCT(Answer, (), (connection, message))

/// Lets an observed process go on, which waits after a Described, or an Observed that carries an update.
struct Release {
  std::int64_t process = 0;
};
BOOST_DESCRIBE_STRUCT(Release, (), (process))

struct Tell {
  std::optional<int> rank;  ///< Empty for all Workers on the node.
  ToRank message;
  std::optional<checkpoint::SnapshotId> slots = {};  ///< Pass this snapshot's slots along.
};
BOOST_DESCRIBE_STRUCT(Tell, (), (rank, message, slots))

/// Hold the slots of these snapshots, also those that ranks have yet to deliver, and let go of all others.
struct HoldSlots {
  std::vector<checkpoint::SnapshotId> snapshots;
  SlotUsage usage;
};
BOOST_DESCRIBE_STRUCT(HoldSlots, (), (snapshots, usage))

/// Seal the snapshot's slots, and check that they are whole and finite. Answered by Validated.
struct Validate {
  checkpoint::SnapshotInfo snapshot;
  bool known_finite = false;
  bool serve = false;  ///< If they are, let the ranks of other nodes read them for as long as they are held.
};
BOOST_DESCRIBE_STRUCT(Validate, (), (snapshot, known_finite, serve))

/// Give the idle writer a job, starting a writer if there is none. Answered by Wrote or WriterDied.
struct Write {
  std::int64_t number = 0;  ///< The answers repeat it.
  WriterJob job;
};
BOOST_DESCRIBE_STRUCT(Write, (), (number, job))

/// It is not answered. The next job gets a new writer.
struct KillWriter {};

}  // namespace order

using Order = std::variant<order::Record, order::Say, order::Publish, order::Exit, order::Prepare, order::Recover,
                           order::Start, order::Signal, order::DumpStacks, order::Sample, order::End, order::Answer,
                           order::Tell, order::HoldSlots, order::Validate, order::Write, order::KillWriter,
                           order::Release, order::Notify, order::Remove>;

}  // namespace supervise::supervisor
