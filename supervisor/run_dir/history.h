#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/store/store.h"
#include "supervise/options.h"
#include "supervisor/protocol/events.h"
#include "supervisor/run_dir/remedy_record.h"

namespace supervise::supervisor {

/// All that is known of a run: the sum of its events. A live supervisor and a reader of the journal build it alike.
struct History {
  /// Updates that are known to keep the recipe, and the knobs under which they were made.
  using Baseline = event::Updates;

  void apply(const Event& event);

  [[nodiscard]] std::int64_t durable_step() const { return newest ? newest->step : 0; }
  /// What retention must keep, the best checkpoints by metric included.
  [[nodiscard]] checkpoint::Retention retention(const Keep& keep) const;
  /// What can change the run's results: the remedies in force, those that it has trained under, and `other_changes`.
  [[nodiscard]] std::vector<std::string> result_changes() const;
  /// Whether `other_changes` lacks this reason and has room for it. Every rank and attempt may give the same reason, or
  /// a new one in each step.
  [[nodiscard]] bool accepts_change(const std::string& reason) const;
  /// The trainer's knobs other than a Worker's, with the user's own values: as the hook has seen them, if it has.
  [[nodiscard]] const std::vector<Knob>& command_knobs() const;
  [[nodiscard]] bool has_description() const { return described && described->invocation && !is_description_stale; }
  /// One of "linked", "attached", "observed" and "wrapped".
  [[nodiscard]] std::string_view mode() const;

  std::optional<event::Started> started;  ///< The latest owner.
  std::optional<event::Ended> ended;      ///< Empty while that owner runs, or if it was killed.
  std::optional<event::Linked> linked;
  std::optional<event::Detached> detached;  ///< Only one that lasts.

  bool observed = false;
  std::optional<event::Described> described;
  bool is_description_stale = false;  ///< The user has edited the command since.
  Baseline baseline;
  bool correction_on_trial = false;
  KnobFindings findings;

  std::int64_t attempt = 0;
  bool attempt_open = false;  ///< It has not failed, ended, been told to stop or been reset.
  std::optional<int> ranks;
  int nodes_of_attempt = 1;
  std::optional<std::int64_t> own_checkpoint;  ///< As in event::Attempt.
  Duration last_lifetime{};                    ///< Of the last attempt that failed.
  std::int64_t restarts = 0;                   ///< Attempts that followed a failure.
  std::vector<PastFailure> failures;
  std::size_t forgiven = 0;  ///< So many failures came before the last finish, giving up or reset. Policies skip them.
  bool gave_up = false;      ///< The latest owner has decided that its last failure ends the run.
  Adapted adapted;
  RemedyRecord remedies;
  std::set<std::string> other_changes;  ///< The reasons of event::ChangedResults.
  std::vector<std::int64_t> skipped;    ///< The step of each event::Skipped.
  Adapted before_lift;                  ///< The knobs before the last lift, until a remedy is needed again.
  int failed_lifts = 0;
  std::int64_t rescues = 0;
  Duration lost_in_rescues{};
  std::optional<event::Rescued> last_rescue;
  int nodes = 1;                   ///< How many will train in the next attempt, unless the run is resized.
  std::optional<int> fixed_nodes;  ///< How many there were when the Workers turned out not to be resizable.
  bool follows_ranks = false;
  int planned_nodes = 1;  ///< How many nodes the command's batch settings were meant for.

  std::optional<checkpoint::SnapshotInfo> newest;  ///< The newest checkpoint.
  std::int64_t highest_step = 0;                   ///< The highest that was ever durable or resumed from.
  std::int64_t highest_before_attempt = 0;
  bool lifted_since_failure = false;  ///< The run has then made progress, even if the attempt that follows makes none.
  std::set<checkpoint::SnapshotId> rejected;
  std::map<int, event::Stage> stages;  ///< By index. Empty if the program's one Worker names no stage.

  SaveRecord saves;                   ///< Of a wrapped trainer's own checkpoints.
  std::optional<ResumePoint> resume;  ///< Of the latest attempt.
  Duration longest_lifetime{};        ///< Of any attempt of a wrapped trainer.
  bool settings_edited = false;       ///< The user has changed the value of a knob since the run began.

 private:
  void on(const event::Started& event);
  void on(const event::Attempt& event);
  void on(const event::Linked& event);
  void on(const event::Restored& event);
  void on(const event::Committed& event);
  void on(const event::Metric& event) { metrics_[event.name][event.step] = event.value; }
  void on(const event::Failure& event);
  void on(const event::Reconfigured& event);
  void on(const event::Stopping& event);
  void on(const event::Ended& event);
  void on(const event::Reset& event);
  void on(const event::Stage& event) { stages[event.index] = event; }
  void on(const event::Saved& event);
  void on(const event::Detached& event);
  void on(const event::Described& event);
  void on(const event::Updates& event);
  void on(const event::ChangedResults& event) { other_changes.insert(event.reason); }
  void on(const event::Rescued& event);
  void on(const event::Skipped& event) { skipped.push_back(event.step); }
  void on(const event::Lifted& event);
  void on(const event::Resized& event);
  void on(const event::FollowsRanks& /*event*/) { follows_ranks = true; }

  /// The knobs were adapted as a set, to keep the global batch. So when they are replaced, all are undone.
  void forget_remedies(const std::vector<Knob>& knobs);
  /// Notes that the run has made progress with the knobs as they are.
  void prove_knobs();
  /// Pins the checkpoints that an earlier owner was told to keep, where the new one is not told the same.
  void pin_kept_steps(const Keep& before, const Keep& now);
  [[nodiscard]] std::optional<std::int64_t> best_step(const std::string& metric, double sign) const;

  bool after_failure_ = false;
  Adapted proven_;  ///< As they were when the run last made progress.
  std::set<std::int64_t> committed_steps_;
  std::set<std::int64_t> pinned_steps_;
  std::map<std::string, std::map<std::int64_t, double>> metrics_;
};

}  // namespace supervise::supervisor
