// What the coordinator and the head node's agent tell each other about the trainer's command and the checkpoints that
// the trainer writes itself. agent/wrap/ does that work.
#pragma once

#include <boost/describe/class.hpp>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "policies/diagnosis/evidence.h"
#include "policies/knobs/knob_spec.h"
#include "supervise/policy.h"
#include "supervisor/protocol/observation.h"
#include "supervisor/protocol/save_record.h"

namespace supervise::supervisor {

/// One of the trainer's own complete checkpoints.
struct OwnCheckpoint {
  std::filesystem::path path;
  std::optional<std::int64_t> step;
  std::int64_t order = 0;  ///< Larger for one that is further on.
};
BOOST_DESCRIBE_STRUCT(OwnCheckpoint, (), (path, step, order))

/// What the next attempt needs from its command.
struct LaunchRequest {
  std::int64_t attempt = 1;       ///< Counts from 1 over the whole life of the run directory.
  std::optional<int> ranks;       ///< On each node.
  std::vector<Knob> knobs;        ///< With their adapted values. Those that are not the command's are passed over.
  SaveRecord saves = {};          ///< What the journal has on the trainer's own checkpoints.
  std::filesystem::path run_dir;  ///< Edited copies of config files and checkpoints go in here.
  std::string run_id;             ///< The same for every attempt of a run.
  int nodes = 1;
  bool linked = false;           ///< The trainer has linked a Worker.
  bool changes_results = false;  ///< The run has had a remedy, an edit or a number of nodes that can change them.
  bool has_run_long = false;     ///< Some attempt lived long enough for most trainers to have saved.
  std::optional<Invocation> invocation = {};  ///< What the hook has seen of the process that trains.
  bool corrected = false;                     ///< The knobs keep the global batch, whatever their product.
};
BOOST_DESCRIBE_STRUCT(LaunchRequest, (),
                      (attempt, ranks, knobs, saves, run_dir, run_id, nodes, linked, changes_results, has_run_long,
                       invocation, corrected))

/// The value that an attempt gives to one knob, or to an option that a resume needs. Each node applies these to its own
/// command, which may differ from the head node's, as by a `--node_rank` for a launcher.
struct Setting {
  enum class Action { set, set_if_unset, remove };

  Action action = Action::set;
  policies::Target target;
  std::optional<std::string> value = {};  ///< Setting no value turns a switch on.
};
BOOST_DESCRIBE_STRUCT(Setting, (), (action, target, value))

/// How the next attempt will start.
struct AttemptPlan {
  std::vector<Setting> settings;
  std::optional<OwnCheckpoint> resumes_from;
  bool edits_inside = false;  ///< The settings change the arguments of a process that only the hook can reach.

  // For the user.
  /// Where it resumes and how faithfully, such as "from out/checkpoint-40 (same samples)". Empty if unknown.
  std::string resume;
  std::vector<std::string> warnings;
  // Some of those warnings do not hold if a Worker joins. The first kind is also void once the hook has seen the knobs.
  std::vector<std::string> knob_warnings;
  std::vector<std::string> resume_warnings;
  std::vector<std::string> notes;       ///< Where copies of its checkpoints are kept.
  std::string outlook;                  ///< What a failure would cost, unless the trainer turns out to link a Worker.
  std::chrono::seconds time_to_link{};  ///< How long to wait for a Worker before saying so.

  // For the journal.
  std::optional<Saves> unrecorded;      ///< What the last attempt wrote, if its own supervisor did not record that.
  std::optional<OwnCheckpoint> newest;  ///< Whether or not the trainer can be told to resume from it.
  std::optional<ResumePoint> point;
  std::vector<KeptCopy> kept;
  std::optional<Baseline> baseline;
};
BOOST_DESCRIBE_STRUCT(AttemptPlan, (),
                      (settings, resumes_from, edits_inside, resume, warnings, knob_warnings, resume_warnings, notes,
                       outlook, time_to_link, unrecorded, newest, point, kept, baseline))

/// What an attempt has left of the trainer's own checkpoints.
struct WrappedResult {
  std::optional<Saves> saves;  ///< Empty if there is nothing for the journal.
  std::optional<OwnCheckpoint> newest;
  /// Why it had not succeeded if it exited with 0: HF Trainer does so after a NaN, and Lightning after SIGTERM.
  std::optional<policies::Finding> hidden_failure;
};
BOOST_DESCRIBE_STRUCT(WrappedResult, (), (saves, newest, hidden_failure))

}  // namespace supervise::supervisor
