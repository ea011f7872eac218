// The journal's events. docs/format.md describes them; what a release has written must stay readable. So
// each lists its stored names in fields(), and renaming a member cannot change the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/state/snapshot.h"
#include "supervise/options.h"
#include "supervise/policy.h"
#include "supervisor/base/enum_names.h"
#include "supervisor/protocol/measurements.h"
#include "supervisor/protocol/membership.h"
#include "supervisor/protocol/observation.h"
#include "supervisor/protocol/save_record.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

constexpr int journal_version = 1;

enum class RunState { running, stopped, finished, failed };
constexpr EnumNames<RunState, 4> run_state_names{{"running", "stopped", "finished", "failed"}};
inline std::string_view to_string(RunState state) { return run_state_names.of(state); }
inline void parse(std::string_view name, RunState& state) { run_state_names.parse(name, state); }

namespace event {

/// A supervisor, or a lone Worker, has become the run's owner.
struct Started {
  static constexpr const char* kind = "started";
  int version = journal_version;
  std::vector<std::string> required;  ///< Features that a reader must know. This version has none.
  std::string run_id;
  std::vector<std::string> command;
  std::string host;
  std::vector<Knob> knobs;  ///< Those of the command line, with the user's own values.
  int nodes = 1;
  Keep keep;

  void fields(auto& field) {
    field("version", version);
    field("required", required);
    field("run_id", run_id);
    field("command", command);
    field("host", host);
    field("nodes", nodes);
    field("knobs", knobs);
    field("keep_every", keep.every);
    field("keep_lowest", keep.lowest);
    field("keep_highest", keep.highest);
  }
};

struct Attempt {
  static constexpr const char* kind = "attempt";
  std::int64_t attempt = 0;
  std::optional<int> ranks;                    ///< On all nodes together.
  std::optional<std::int64_t> own_checkpoint;  ///< The order of a wrapped trainer's newest checkpoint at the start.
  // These are for a trainer that saves in its own way.
  std::optional<ResumePoint> resume = {};
  std::vector<KeptCopy> kept = {};  ///< Every copy that the run directory holds.
  std::optional<Baseline> baseline = {};
  std::vector<Member> members = {};  ///< The nodes that take part. Empty for a Worker with no supervisor.

  void fields(auto& field) {
    field("attempt", attempt);
    field("ranks", ranks);
    field("own_checkpoint", own_checkpoint);
    field("resume", resume);
    field("kept", kept);
    field("baseline", baseline);
    field("members", members);
  }
};

/// The checkpoints that a wrapped trainer wrote during an attempt, which makes them this run's.
struct Saved {
  static constexpr const char* kind = "saved";
  std::int64_t attempt = 0;
  Duration lasted{};
  Saves saves;

  void fields(auto& field) {
    field("attempt", attempt);
    field("seconds", lasted);
    field("checkpoints", saves.checkpoints);
    field("progress", saves.progress);
  }
};

/// The trainer links a Worker, which offers these knobs.
struct Linked {
  static constexpr const char* kind = "linked";
  std::vector<Knob> knobs;
  bool resizable = true;
  std::string inexact;    ///< Why a resume may differ from a run that was never stopped. Empty if nothing suggests it.
  bool attached = false;  ///< The hook has put the Worker in.
  bool can_skip = false;  ///< It can leave out a batch.
  bool sharded = false;   ///< The ranks divide the model or the optimizer among them.
  bool reorders_sums = false;  ///< The first step after each start sums the gradients in another order.

  bool operator==(const Linked&) const = default;
  void fields(auto& field) {
    field("knobs", knobs);
    field("resizable", resizable);
    field("inexact", inexact);
    field("attached", attached);
    field("can_skip", can_skip);
    field("sharded", sharded);
    field("reorders_sums", reorders_sums);
  }
};

/// The attached Workers were dismissed, and the run goes on from the trainer's own checkpoints.
struct Detached {
  static constexpr const char* kind = "detached";
  std::string reason;
  bool lasting = false;  ///< No later attempt is attached either.

  void fields(auto& field) {
    field("reason", reason);
    field("lasting", lasting);
  }
};

/// Something other than a remedy has taken the run off the course that it would have had with no restart.
struct ChangedResults {
  static constexpr const char* kind = "changed_results";
  std::string reason;

  void fields(auto& field) { field("reason", reason); }
};

/// How the process that trains was started. Its knobs replace those that were found in the command.
struct Described {
  static constexpr const char* kind = "described";
  std::optional<Invocation> invocation = {};  ///< Empty if there is no one such process, so the command's knobs apply.
  std::vector<Knob> knobs = {};               ///< With the user's own values.
  bool allows_fewer_ranks = true;
  bool replaced_another = false;  ///< An attempt was started again because of it.

  bool operator==(const Described&) const = default;
  void fields(auto& field) {
    field("invocation", invocation);
    field("knobs", knobs);
    field("allows_fewer_ranks", allows_fewer_ranks);
    field("replaced_another", replaced_another);
  }
};

/// The hook sees the trainer's updates. These are some of one attempt, with its knobs, or none as training begins.
struct Updates {
  static constexpr const char* kind = "updates";
  std::vector<Knob> knobs = {};
  std::vector<Update> updates = {};

  void fields(auto& field) {
    field("knobs", knobs);
    field("updates", updates);
  }
};

struct Restored {
  static constexpr const char* kind = "restored";
  checkpoint::SnapshotId id;
  std::int64_t step = 0;
  bool from_memory = false;

  void fields(auto& field) {
    field("snapshot", id);
    field("step", step);
    field("from_memory", from_memory);
  }
};

struct Committed {
  static constexpr const char* kind = "checkpoint";
  checkpoint::SnapshotInfo info;
  std::uint64_t raw_bytes = 0;
  std::uint64_t stored_bytes = 0;
  Duration took{};

  void fields(auto& field) {
    field("snapshot", info);
    field("raw_bytes", raw_bytes);
    field("stored_bytes", stored_bytes);
    field("seconds", took);
  }
};

using Metric = from_rank::Metric;
using Rescued = from_rank::Rescued;

/// From now on, this update leaves out its batch on all ranks.
struct Skipped {
  static constexpr const char* kind = "skipped";
  std::int64_t step = 0;
  std::string reason;
  std::string batch;

  void fields(auto& field) {
    field("step", step);
    field("reason", reason);
    field("batch", batch);
  }
};

/// After this step, remedies were taken back. Unless that was done in place, a Reconfigured follows.
struct Lifted {
  static constexpr const char* kind = "lifted";
  std::int64_t step = 0;
  std::vector<Knob> knobs;  ///< With the values that they had.
  Adapted adapted;          ///< As in Failure.
  bool in_place = false;
  bool by_user = false;

  void fields(auto& field) {
    field("step", step);
    field("knobs", knobs);
    field("adapted", adapted);
    field("in_place", in_place);
    field("by_user", by_user);
  }
};

/// A failure and the decision on it, in one line so that neither is ever stored without the other.
struct Failure {
  static constexpr const char* kind = "failure";
  std::int64_t attempt = 0;
  Duration lasted{};
  PastFailure failure;
  Adapted adapted;                                     ///< Every knob that now differs from the user's own value.
  std::optional<checkpoint::SnapshotId> rejected;      ///< Never to be resumed from.
  std::optional<std::filesystem::path> rejected_path;  ///< The same, for one of a wrapped trainer's own checkpoints.

  void fields(auto& field) {
    field("attempt", attempt);
    field("seconds", lasted);
    field("diagnosis", failure.diagnosis);
    field("made_progress", failure.made_progress);
    field("knobs", failure.knobs);
    field("decision", failure.decision);
    field("adapted", adapted);
    field("rejected", rejected);
    field("rejected_path", rejected_path);
  }
};

/// The attempt was ended in order to change knobs. That is no failure.
struct Reconfigured {
  static constexpr const char* kind = "reconfigured";
  std::int64_t attempt = 0;
  std::vector<Knob> knobs;  ///< With the values that the attempt had.
  Adapted adapted;          ///< As in Failure.
  std::string reason;
  bool trained = true;         ///< False if what the attempt trained is thrown away.
  bool is_correction = false;  ///< The new values were worked out from observation to keep the global batch.
  KnobFindings findings = {};

  void fields(auto& field) {
    field("attempt", attempt);
    field("knobs", knobs);
    field("adapted", adapted);
    field("reason", reason);
    field("trained", trained);
    field("is_correction", is_correction);
    field("findings", findings);
  }
};

/// Between two attempts of an elastic run, the number of nodes that train has changed.
struct Resized {
  static constexpr const char* kind = "resized";
  int nodes = 1;

  void fields(auto& field) { field("nodes", nodes); }
};

/// The trainer was seen to derive its batch or its rate from the number of ranks, so nothing else makes up for that.
struct FollowsRanks {
  static constexpr const char* kind = "follows_ranks";
};

/// A stop was asked for, so a death that follows is no failure.
struct Stopping {
  static constexpr const char* kind = "stopping";
  int signal = 0;

  void fields(auto& field) { field("signal", signal); }
};

struct Ended {
  static constexpr const char* kind = "ended";
  RunState state = RunState::stopped;
  int exit_code = 0;
  std::optional<std::int64_t> step;  ///< Where an observed trainer finished, or else of its own newest checkpoint.
  std::string reason;

  void fields(auto& field) {
    field("state", state);
    field("exit_code", exit_code);
    field("step", step);
    field("reason", reason);
  }
};

/// Between two attempts, the user has undone every adapted knob.
struct Reset {
  static constexpr const char* kind = "reset";
};

/// One of several trainings that the program runs in turn, each with a Worker of its own. See run_dir/stages.h.
/// It replaces an earlier event with the same index.
struct Stage {
  static constexpr const char* kind = "stage";
  int index = 0;
  std::string name;
  std::int64_t first_step = 0;                   ///< The run's step at which it began.
  checkpoint::SnapshotId after;                  ///< Snapshots up to this one belong to earlier stages.
  std::optional<checkpoint::SnapshotInfo> last;  ///< Its final checkpoint, once it has finished.
  bool resizable = true;                         ///< Whether another number of ranks can load that checkpoint.

  void fields(auto& field) {
    field("index", index);
    field("name", name);
    field("first_step", first_step);
    field("after", after);
    field("last", last);
    field("resizable", resizable);
  }
};

}  // namespace event

using Event =
    std::variant<event::Started, event::Attempt, event::Linked, event::Restored, event::Committed, event::Metric,
                 event::Failure, event::Stopping, event::Ended, event::Reset, event::Stage, event::Saved,
                 event::Reconfigured, event::Detached, event::Described, event::Updates, event::ChangedResults,
                 event::Rescued, event::Skipped, event::Lifted, event::Resized, event::FollowsRanks>;

/// Where a running attempt stands. It is rewritten every second, and is not durable.
struct Live {
  std::int64_t attempt = 0;
  std::optional<std::int64_t> step;
  std::optional<std::int64_t> epoch;
  Phase phase = Phase::unknown;
  Duration elapsed{};
  std::uint64_t memory = 0;
  std::optional<std::uint64_t> memory_limit;
  std::uint64_t slots = 0;
  std::optional<double> loss;  ///< Rank 0's.
  std::optional<std::int64_t> staged_step;
  std::optional<std::int64_t> total_steps;
  std::vector<std::uint64_t> rank_memory;  ///< Not stored here, since the file has a fixed size.
  std::optional<GpuUsage> gpu;

  void fields(auto& field) {
    field("attempt", attempt);
    field("step", step);
    field("epoch", epoch);
    field("phase", phase);
    field("seconds", elapsed);
    field("memory", memory);
    field("memory_limit", memory_limit);
    field("slots", slots);
    field("loss", loss);
    field("staged_step", staged_step);
    field("total_steps", total_steps);
    field("gpu", gpu);
  }
};

}  // namespace supervise::supervisor
