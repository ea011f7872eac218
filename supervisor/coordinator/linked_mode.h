#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "supervisor/coordinator/absent_ranks.h"
#include "supervisor/coordinator/failure_snapshot.h"
#include "supervisor/coordinator/restorer.h"
#include "supervisor/coordinator/snapshots.h"
#include "supervisor/coordinator/trainer_mode.h"

namespace supervise::supervisor {

/// A trainer whose ranks link a Worker, or have had one attached by the hook. It admits those Workers, journals what
/// they declare, and passes the rest of what they say to a Restorer and to Snapshots.
///
/// The Workers need not be the processes that we started: a shell or a launcher may stand between. A program with
/// several stages has one set of Workers after another, and this follows the latest.
class LinkedMode final : public TrainerMode {
 public:
  /// A Worker that went away in mid-run, with its last step unsaved.
  struct Departure {
    int rank = 0;
    Time time;
  };

  LinkedMode(Run& run, Committer& committer, int ranks, bool attached);

  /// Returns Welcome, or else Refused and raises an alarm.
  ToRank admit(int node, const from_rank::Hello& hello);
  void on_message(const report::Said& said);
  void on_left(int rank);
  void on_commit_ended(const Committer::Outcome& outcome);
  /// Carries out a relief that leaves the pool alive for now.
  void on_memory_short(const report::MemoryShort& report);
  /// Goes on with the restore and the snapshots. Returns a reason to end the attempt, if one has come up.
  std::optional<Alarm> advance(const Vitals& vitals);
  /// The attempt has failed, and this rank's process, if any is named, is dead or frozen.
  void on_failure(std::optional<int> rank);
  /// After a hang, asks the ranks which collectives they have begun.
  void count_collectives();

  [[nodiscard]] Snapshots& snapshots() { return stage_->snapshots; }
  [[nodiscard]] const Snapshots& snapshots() const { return stage_->snapshots; }
  [[nodiscard]] bool attached() const { return workers_.attached; }
  [[nodiscard]] bool is_loading() const { return stage_->restorer.is_loading(); }
  [[nodiscard]] bool all_joined() const { return std::ssize(workers_.node_of_rank) == workers_.ranks; }
  [[nodiscard]] bool has_workers() const { return !stage_->present.empty(); }
  /// Whether every rank would leave its loop on a stop.
  [[nodiscard]] bool can_stop() const { return std::ssize(stage_->ranks_that_stop) == workers_.ranks; }
  [[nodiscard]] bool has_stepped() const { return stage_->stepped; }
  /// Null until the ranks have finished a step.
  [[nodiscard]] const RankPulse* first_pulse() const;
  [[nodiscard]] const FailureSnapshot& failure_snapshot() const { return stage_->failure_snapshot; }
  [[nodiscard]] bool awaits_collectives() const { return collectives_.size() < asked_for_collectives_; }
  [[nodiscard]] std::optional<AbsentRanks> absent_ranks() const {
    return asked_for_collectives_ > 0 ? find_absent_ranks(collectives_, workers_.ranks) : std::nullopt;
  }
  [[nodiscard]] const std::optional<Departure>& first_departure() const { return first_departure_; }

  bool on_vitals(const Vitals& vitals) override;
  void stop(int signal) override;
  [[nodiscard]] Duration time_to_save_alone(Duration /*left*/) const override { return {}; }
  void complete(policies::Evidence& evidence, policies::Elapsed silence) override;
  void close() override { snapshots().close(); }
  void describe(Live& live) const override;
  [[nodiscard]] bool finished() const override { return snapshots().finished(); }
  [[nodiscard]] bool has_stages() const override { return !choice_.stage.name.empty(); }
  [[nodiscard]] bool has_unsaved_steps() const override {
    return stage_->restoring && !finished() && !snapshots().stopped();
  }
  [[nodiscard]] bool is_at_work(std::optional<int> rank) const override {
    return has_unsaved_steps() && (rank ? stage_->present.contains(*rank) : !stage_->present.empty());
  }
  [[nodiscard]] bool awaits_restore_of(int rank) const override { return stage_->restorer.waits_for(rank); }
  [[nodiscard]] bool awaits_peers_of(int rank) const override { return snapshots().waits_for_peers_of(rank); }
  [[nodiscard]] bool has_nothing_to_save() const override;

 private:
  /// What starts afresh with each stage.
  struct Stage {
    Restorer restorer;
    Snapshots snapshots;
    FailureSnapshot failure_snapshot = {};
    std::set<int> present = {};
    std::set<int> ranks_that_stop = {};
    std::vector<Knob> declared = {};
    std::map<std::string, std::set<int>> ranks_with_caveat = {};  ///< By knob.
    std::set<std::string> inexact_reasons = {};
    bool restoring = false;  ///< Some rank has called restore().
    Time restoring_since = {};
    bool stepped = false;
    bool can_skip = false;
    bool sharded = false;
    bool reorders_sums = false;
  };

  void begin_stage(std::int64_t last_sequence);
  void enter_stage(const std::string& name);
  [[nodiscard]] std::optional<Error> objection(const from_rank::Hello& hello) const;
  [[nodiscard]] Error second_worker(int rank) const;
  [[nodiscard]] BatchRules batch_rules() const;
  void on_declared(int rank, const Knob& knob);
  void on_capability(int rank, const std::string& name);
  /// A trainer that did not ask for checkpoints must not have its disk filled with them.
  void fit_to_disk();
  void record_link(std::optional<bool> resizable = {});

  Run& run_;
  Committer& committer_;
  WorkerGroup workers_;
  StageChoice choice_;
  std::optional<Stage> stage_;  ///< Never empty.
  std::set<int> passed_stages_;
  std::multiset<int> leaving_;  ///< Ranks whose Worker of an earlier stage has yet to go.
  std::map<int, RankPulse> pulses_;
  std::optional<Departure> first_departure_;
  bool all_answer_at_failure_ = true;
  std::size_t asked_for_collectives_ = 0;
  std::map<int, from_rank::Collectives> collectives_;
  /// Memory is climbing, and the step after this one would not fit. Once it is staged, the attempt ends.
  std::optional<std::int64_t> last_step_to_fit_;
};

}  // namespace supervise::supervisor
