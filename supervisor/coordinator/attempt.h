#pragma once

#include <map>
#include <optional>
#include <set>

#include "supervisor/coordinator/hang_watch.h"
#include "supervisor/coordinator/linked_mode.h"
#include "supervisor/coordinator/observed_mode.h"
#include "supervisor/coordinator/pool_view.h"

namespace supervise::supervisor {

/// One life of the pool on all nodes, from the first Started until every process is gone. It decides when to kill the
/// pool, and keeps what it saw. What comes next is for the Coordinator to decide.
///
///     running --a failure--> settling --the survivors have saved the step--> ending --every node says Ended--> over
///        |                      ^                                            ^
///        +--stop()--> stopping -+-----all have saved and left, or timeout----+
///        +-------------all ranks have exited, or an error--------------------+
class Attempt {
 public:
  Attempt(Run& run, Committer& committer, Membership members, LaunchRequest request, ObservedMode observed);

  void on(int node, const report::Exited& exited);
  void on(int node, const report::Hello& hello);
  void on(int node, const report::Said& said);
  void on(int node, const report::Left& left);
  void on(int node, const report::Observed& observed) { restart_if(observed_.on(node, observed)); }
  void on(int node, const report::Described& described) { restart_if(observed_.on(node, described)); }
  void on(int node, const report::Sampled& sampled);
  void on(int node, const report::MemoryShort& report);
  void on(int node, const report::Heartbeat& heartbeat);
  void on(int node, const report::Ended& ended) { pool_.on_ended(node, ended.result); }
  void on_node_lost(int node);
  void on_commit_ended(const Committer::Outcome& outcome);
  void on_resumed() { hang_watch_.excuse(run_.now); }
  /// Makes the transitions that are due. Call it after each report.
  void advance();

  /// Lets the ranks save and leave, until the stop timeout. Returns false if the attempt is ending already.
  bool stop(int signal);
  /// Kills the pool now.
  void kill() { end({}); }

  [[nodiscard]] bool is_over() const { return pool_.all_ended(); }
  /// Once it is over: what the nodes have collected, with what this attempt saw.
  [[nodiscard]] AttemptResult take_result();

  [[nodiscard]] const Membership& members() const { return pool_.members(); }
  /// Whether nothing has failed or asked the ranks to stop.
  [[nodiscard]] bool is_running() const { return state_ == State::running; }
  /// Whether the ranks are known to have finished a step.
  [[nodiscard]] bool has_trained() const { return linked_ ? linked_->has_stepped() : observed_.step().has_value(); }
  /// Whether a Worker would most likely have joined by now, if there were to be one.
  [[nodiscard]] bool is_past_start_up() const;
  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }
  /// Whether the ranks called finish(), and their last step is durable.
  [[nodiscard]] bool finished() const;
  /// Why it was ended in order to be started again, with no failure and without saving.
  [[nodiscard]] const std::optional<Reconfiguration>& restart() const { return restart_; }
  /// Null until a Worker has joined, and once attached ones have been dismissed.
  [[nodiscard]] const LinkedMode* linked() const { return linked_ ? &*linked_ : nullptr; }
  [[nodiscard]] std::optional<std::int64_t> observed_step() const { return linked_ ? std::nullopt : observed_.step(); }
  [[nodiscard]] bool has_dismissed() const { return dismissed_; }
  /// Null unless it has Workers, and nothing has failed or asked them to stop.
  [[nodiscard]] LinkedMode* training();
  /// The step after which the ranks were told to leave for a restart.
  [[nodiscard]] std::optional<std::int64_t> planned_stop() const {
    return linked_ ? linked_->snapshots().planned_stop() : std::nullopt;
  }
  /// Whether the trainer starts its own ranks, and some have yet to join.
  [[nodiscard]] bool awaits_own_ranks() const { return own_ranks() && linked_ && !linked_->all_joined(); }
  /// Whether all that we started on this node has exited with 0.
  [[nodiscard]] bool is_done_on(int node) const;
  /// Whether a Worker is still at work under this process that we started.
  [[nodiscard]] bool has_worker_under(int rank) const;

 private:
  enum class State { running, stopping, settling, ending };

  [[nodiscard]] TrainerMode& mode() { return linked_ ? static_cast<TrainerMode&>(*linked_) : observed_; }
  [[nodiscard]] const TrainerMode& mode() const { return const_cast<Attempt*>(this)->mode(); }
  [[nodiscard]] bool own_ranks() const { return !request_.ranks; }
  [[nodiscard]] bool is_alive() const { return state_ == State::running || state_ == State::stopping; }
  [[nodiscard]] bool has_hung() const { return finding_ && finding_->cause == Cause::hang; }
  [[nodiscard]] bool all_exited() const { return std::ssize(exited_) == members().world_size(); }
  [[nodiscard]] policies::Elapsed elapsed() const;

  void on_tick();
  void on_rescued(from_rank::Rescued rescue);
  void on_following_ranks();
  void raise(Alarm alarm);
  void dismiss(const Dismissal& dismissal);
  void restart_if(std::optional<Reconfiguration> request);
  void fail_after(Duration wait);
  void fail_unsaved(int rank, Duration wait);
  void end(Duration grace);
  void advance_running();
  void advance_stopping();
  void advance_settling();
  void examine_hang();
  void publish();

  Run& run_;
  Committer& committer_;
  LaunchRequest request_;
  const Time start_;
  PoolView pool_;
  HangWatch hang_watch_;
  ObservedMode observed_;
  std::optional<LinkedMode> linked_;
  bool dismissed_ = false;

  State state_ = State::running;
  std::optional<Time> stop_deadline_;  ///< From stop() on.
  Time settled_;                       ///< While settling.
  Time last_published_;
  policies::Elapsed last_progress_{};

  // What it has seen.
  bool failed_ = false;
  bool collectives_counted_ = false;
  bool stacks_dumped_ = false;
  std::set<int> exited_;
  std::map<int, std::pair<policies::Ending, policies::Elapsed>> endings_;  ///< Those that we did not cause.
  std::optional<int> left_unsaved_;
  std::optional<policies::Finding> finding_;
  std::optional<Error> error_;
  std::optional<Reconfiguration> restart_;
};

}  // namespace supervise::supervisor
