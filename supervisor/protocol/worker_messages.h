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
constexpr const char* overlap = "overlap";                    ///< It can copy a snapshot while it trains on.
constexpr const char* failure_snapshot = "failure-snapshot";  ///< It obeys TakeAtFailure and CountCollectives.
constexpr const char* skip = "skip";                  ///< The trainer leaves out the batches that Welcome names.
constexpr const char* stop = "stop";                  ///< The trainer calls stopping().
constexpr const char* shards = "shards";              ///< The ranks divide the model or the optimizer among them.
constexpr const char* remote_slots = "remote-slots";  ///< It can read the slots of other nodes.
constexpr const char* follow_ranks = "follow-ranks";  ///< The trainer fits its own settings to the number of ranks.
constexpr const char* reorder_sums = "reorder-sums";  ///< Its first step after a start sums in another order.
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

/// Where some ranks' slots can be read over the network. See transport/slot_connection.h.
struct RemoteSlots {
  std::vector<int> ranks;
  std::string host;
  int port = 0;
  std::string key;  ///< It is good for these slots alone.
};
BOOST_DESCRIBE_STRUCT(RemoteSlots, (), (ranks, host, port, key))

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
  double busy = 0;                   ///< The share of the node's cores that its ranks have been using, from 0 to 1.
  std::optional<int> for_rank = {};  ///< As in TakeAtFailure.
};
BOOST_DESCRIBE_STRUCT(Taken, (), (sequence, blocked, problem, busy, for_rank))

/// Carries one of the slots that hold the rank's step records. The agent keeps it, in place of any with that index.
struct RecordSlot {
  static constexpr const char* kind = "record_slot";
  int index = 0;
};
BOOST_DESCRIBE_STRUCT(RecordSlot, (), (index))

/// The rank is about to exit without finish(), and waits for Farewell.
struct Leaving {
  static constexpr const char* kind = "leaving";
};

/// A refused allocation was met by doing the batch again.
struct Rescued {
  static constexpr const char* kind = "rescued";
  std::int64_t step = 0;  ///< The last that was finished.
  int rank = 0;
  Phase phase = Phase::train;
  std::int64_t pieces = 1;
  bool recomputed = false;
  Duration lost{};
  std::string batch;
  std::string refusal;  ///< The first line of the allocator's message.
  std::string changes_results;

  // It is also an event of the journal.
  void fields(auto& field) {
    field("step", step);
    field("rank", rank);
    field("phase", phase);
    field("pieces", pieces);
    field("recomputed", recomputed);
    field("seconds", lost);
    field("batch", batch);
    field("refusal", refusal);
    field("changes_results", changes_results);
  }
};

/// Adds to the capabilities in Hello what shows only as the trainer runs.
struct Can {
  static constexpr const char* kind = "can";
  std::string capability;
};
BOOST_DESCRIBE_STRUCT(Can, (), (capability))

/// Answers CountCollectives.
struct Collectives {
  static constexpr const char* kind = "collectives";
  std::map<std::string, std::int64_t> begun;  ///< Both are by process group.
  std::map<std::string, std::string> last;
};
BOOST_DESCRIBE_STRUCT(Collectives, (), (begun, last))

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
                 from_rank::Diverged, from_rank::Inexact, from_rank::ChangedResults, from_rank::Detach,
                 from_rank::RecordSlot, from_rank::Leaving, from_rank::Rescued, from_rank::Can, from_rank::Collectives>;

/// What the user allows a Worker to do about a batch.
struct BatchRules {
  bool may_retry = true;
  bool keep_recipe = false;
  std::int64_t floor = 1;
  std::vector<std::int64_t> skipped = {};  ///< The updates that leave out a batch, once for each batch.
};
BOOST_DESCRIBE_STRUCT(BatchRules, (), (may_retry, keep_recipe, floor, skipped))

namespace to_rank {

struct Welcome {
  static constexpr const char* kind = "welcome";
  std::filesystem::path run_dir;
  Adapted adapted;
  int stage = 0;                ///< The index of the Worker's stage. See run_dir/stages.h.
  std::int64_t first_step = 0;  ///< The run's step at which that stage began.
  bool superseded = false;      ///< As in Worker::superseded().
  /// A supervisor that sends none also knows nothing of step records, or of the switches that came with them.
  std::optional<BatchRules> rules = {};
};
BOOST_DESCRIBE_STRUCT(Welcome, (), (run_dir, adapted, stage, first_step, superseded, rules))

/// Carries the slots that this node holds, in rank order. With none here or elsewhere, it is a checkpoint on disk.
struct Load {
  static constexpr const char* kind = "load";
  checkpoint::SnapshotId snapshot;
  std::vector<RemoteSlots> remote = {};  ///< The other ranks' slots.
};
BOOST_DESCRIBE_STRUCT(Load, (), (snapshot, remote))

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
  bool then_retune = false;  ///< The rank waits for Retune or Cancel before its next batch.
};
BOOST_DESCRIBE_STRUCT(Take, (), (snapshot, slot, wanted, then_stop, may_overlap, then_retune))

/// Takes a snapshot of a step that is past, from its step record, whatever the training thread is doing.
struct TakeAtFailure {
  static constexpr const char* kind = "take_at_failure";
  checkpoint::SnapshotInfo snapshot;
  std::optional<int> slot;
  std::optional<int> for_rank = {};  ///< Make that rank's payload instead. The message carries its records' slots.
};
BOOST_DESCRIBE_STRUCT(TakeAtFailure, (), (snapshot, slot, for_rank))

/// Nothing more is needed of a rank that is Leaving.
struct Farewell {
  static constexpr const char* kind = "farewell";
};

struct CountCollectives {
  static constexpr const char* kind = "count_collectives";
};

/// Every rank has taken the snapshot, and goes on from its step with these values.
struct Retune {
  static constexpr const char* kind = "retune";
  Adapted adapted;
};
BOOST_DESCRIBE_STRUCT(Retune, (), (adapted))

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
  bool restarts = false;  ///< As in Worker::restarts().
};
BOOST_DESCRIBE_STRUCT(Stop, (), (restarts))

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
                 to_rank::Skip, to_rank::Cancel, to_rank::Stop, to_rank::Saved, to_rank::Refused,
                 to_rank::TakeAtFailure, to_rank::Farewell, to_rank::CountCollectives, to_rank::Retune>;

}  // namespace supervise::supervisor
