// What the supervisor and the ranks' Workers say to each other. docs/architecture.md has the sequences.
// A trainer may be linked against another release than the `supervise` that runs it: fields and messages may be added,
// and anything else needs a new protocol_version. A member's name is its name on the wire.
#pragma once

#include <boost/describe/class.hpp>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/state/snapshot.h"
#include "supervise/policy.h"
#include "supervisor/base/system.h"
#include "supervisor/protocol/encoding.h"

namespace supervise::supervisor {

constexpr int protocol_version = 1;

/// A Worker lists what it can do in its Hello, and is asked for nothing else. Unknown names are passed over.
namespace capability {
constexpr const char* overlap = "overlap";  ///< It can copy a snapshot while it trains on.
}  // namespace capability

/// The environment variables through which a process finds its supervisor.
constexpr const char* socket_variable = "SUPERVISE_SOCKET";
constexpr const char* token_variable = "SUPERVISE_TOKEN";
/// In a drill, it names a file that holds the step at which the ranks save and wait to be killed.
constexpr const char* halt_variable = "SUPERVISE_HALT";

/// The knobs that remedies have changed, by name.
using Adapted = std::map<std::string, std::optional<std::int64_t>>;

enum class Trouble {
  other,
  too_late,  ///< The rank was past the step, or its loss there was not finite.
  no_slot,   ///< The memory for a slot was refused.
  damaged,
  mismatch,
  not_finite,
  ranks_disagree,
  disk_full,
  missing,  ///< A file is not there. On a shared file system, it may only not be visible yet.
  changed,  ///< State changed while an overlapped snapshot was copying it.
};
std::string_view to_string(Trouble trouble);
void parse(std::string_view name, Trouble& trouble);

struct Problem {
  Trouble trouble = Trouble::other;
  std::string text;
};
BOOST_DESCRIBE_STRUCT(Problem, (), (trouble, text))

/// Describes the exception that is being handled.
Problem current_problem();

namespace from_rank {

/// Carries the rank's heartbeat page.
struct Hello {
  static constexpr const char* kind = "hello";
  int version = 0;
  std::string token;
  int rank = 0;
  int ranks = 1;
  std::string stage;                                              ///< As in WorkerOptions.
  std::vector<std::string> capabilities = {capability::overlap};  ///< A Worker that sends no list has this one.
  // These are as in WorkerOptions too.
  bool attached = false;
  bool snapshots_on_request = false;
};
BOOST_DESCRIBE_STRUCT(Hello, (), (version, token, rank, ranks, stage, capabilities, attached, snapshots_on_request))

/// Offers a knob, with the trainer's own value. It is sent again if its caveat or its label changes.
struct Declare {
  static constexpr const char* kind = "declare";
  Knob knob;
};
BOOST_DESCRIBE_STRUCT(Declare, (), (knob))

/// The rank waits in restore().
struct Ready {
  static constexpr const char* kind = "ready";
};

struct Loaded {
  static constexpr const char* kind = "loaded";
  std::int64_t step = 0;
  std::optional<Problem> problem;
};
BOOST_DESCRIBE_STRUCT(Loaded, (), (step, problem))

/// The size of the rank's payload: after its first step, and whenever it has outgrown the last report.
struct Measured {
  static constexpr const char* kind = "measured";
  std::uint64_t bytes = 0;
  bool resizable = true;
};
BOOST_DESCRIBE_STRUCT(Measured, (), (bytes, resizable))

/// Asks for a snapshot of the current step, and waits for Take or Skip.
struct Want {
  static constexpr const char* kind = "want";
  std::int64_t step = 0;
  bool last = false;     ///< From finish(), rather than evaluate().
  bool durable = false;  ///< It must reach the disk, though it is not the last.
};
BOOST_DESCRIBE_STRUCT(Want, (), (step, last, durable))

/// Sent before the first byte of a slot is overwritten.
struct Copying {
  static constexpr const char* kind = "copying";
  int slot = 0;
};
BOOST_DESCRIBE_STRUCT(Copying, (), (slot))

/// Answers a Take. Carries the slot, if one was filled.
struct Taken {
  static constexpr const char* kind = "taken";
  std::int64_t sequence = 0;
  Duration blocked{};  ///< How long training waited for it.
  std::optional<Problem> problem;
  double busy = 0;  ///< The share of the node's cores that its ranks have been using, from 0 to 1.
};
BOOST_DESCRIBE_STRUCT(Taken, (), (sequence, blocked, problem, busy))

struct Metric {
  static constexpr const char* kind = "metric";
  std::int64_t step = 0;
  std::string name;
  double value = 0;
};
BOOST_DESCRIBE_STRUCT(Metric, (), (step, name, value))

/// A signal reached the rank directly.
struct Signalled {
  static constexpr const char* kind = "signalled";
  int signal = 0;
};
BOOST_DESCRIBE_STRUCT(Signalled, (), (signal))

struct Diverged {
  static constexpr const char* kind = "diverged";
  std::string evidence;
};
BOOST_DESCRIBE_STRUCT(Diverged, (), (evidence))

/// A resume may differ from a run that was never stopped.
struct Inexact {
  static constexpr const char* kind = "inexact";
  std::string reason;
};
BOOST_DESCRIBE_STRUCT(Inexact, (), (reason))

/// As in Worker::changed_results().
struct ChangedResults {
  static constexpr const char* kind = "changed_results";
  std::string reason;
};
BOOST_DESCRIBE_STRUCT(ChangedResults, (), (reason))

/// As in Worker::detach().
struct Detach {
  static constexpr const char* kind = "detach";
  std::string reason;
  bool restart = false;
};
BOOST_DESCRIBE_STRUCT(Detach, (), (reason, restart))

}  // namespace from_rank

using FromRank =
    std::variant<from_rank::Hello, from_rank::Declare, from_rank::Ready, from_rank::Loaded, from_rank::Measured,
                 from_rank::Want, from_rank::Copying, from_rank::Taken, from_rank::Metric, from_rank::Signalled,
                 from_rank::Diverged, from_rank::Inexact, from_rank::ChangedResults, from_rank::Detach>;

namespace to_rank {

struct Welcome {
  static constexpr const char* kind = "welcome";
  std::filesystem::path run_dir;
  Adapted adapted;
  int stage = 0;                ///< The index of the Worker's stage. See run_dir/stages.h.
  std::int64_t first_step = 0;  ///< The run's step at which that stage began.
  bool superseded = false;      ///< As in Worker::superseded().
};
BOOST_DESCRIBE_STRUCT(Welcome, (), (run_dir, adapted, stage, first_step, superseded))

/// Carries every rank's slot, or nothing for a checkpoint on disk.
struct Load {
  static constexpr const char* kind = "load";
  checkpoint::SnapshotId snapshot;
};
BOOST_DESCRIBE_STRUCT(Load, (), (snapshot))

/// Every rank has loaded the same step, or there is none.
struct Begin {
  static constexpr const char* kind = "begin";
  std::int64_t step = 0;
};
BOOST_DESCRIBE_STRUCT(Begin, (), (step))

/// Allocate this slot ahead of its first use.
struct MapSlot {
  static constexpr const char* kind = "prepare";
  int slot = 0;
};
BOOST_DESCRIBE_STRUCT(MapSlot, (), (slot))

/// Give all slots back: memory is short.
struct Release {
  static constexpr const char* kind = "release";
};

/// Replaces any earlier Take that has not been carried out.
struct Take {
  static constexpr const char* kind = "take";
  checkpoint::SnapshotInfo snapshot;
  std::optional<int> slot;   ///< Without one, the rank writes its payload to disk.
  bool wanted = false;       ///< It answers a Want. Otherwise it names a future step.
  bool then_stop = false;    ///< stopping() then waits for Stop or Cancel.
  bool may_overlap = false;  ///< The rank may train on while it copies, and send Taken later.
};
BOOST_DESCRIBE_STRUCT(Take, (), (snapshot, slot, wanted, then_stop, may_overlap))

/// The snapshot that the rank wanted is not needed.
struct Skip {
  static constexpr const char* kind = "skip";
};

struct Cancel {
  static constexpr const char* kind = "cancel";
  std::int64_t sequence = 0;
};
BOOST_DESCRIBE_STRUCT(Cancel, (), (sequence))

/// Every rank has taken the snapshot to stop on.
struct Stop {
  static constexpr const char* kind = "stop";
};

/// The last snapshot is durable.
struct Saved {
  static constexpr const char* kind = "saved";
};

/// The Worker throws this as an Error from whichever call is waiting.
struct Refused {
  static constexpr const char* kind = "refused";
  std::string problem;
  std::string hint;
};
BOOST_DESCRIBE_STRUCT(Refused, (), (problem, hint))

}  // namespace to_rank

using ToRank =
    std::variant<to_rank::Welcome, to_rank::Load, to_rank::Begin, to_rank::MapSlot, to_rank::Release, to_rank::Take,
                 to_rank::Skip, to_rank::Cancel, to_rank::Stop, to_rank::Saved, to_rank::Refused>;

}  // namespace supervise::supervisor
