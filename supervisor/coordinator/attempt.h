#pragma once

#include <map>
#include <optional>
#include <set>

#include "supervise/error.h"
#include "supervisor/coordinator/commands.h"
#include "supervisor/coordinator/growth_watch.h"
#include "supervisor/coordinator/hang_watch.h"
#include "supervisor/coordinator/workers.h"

namespace supervise::supervisor {

/// One life of the pool, from its start until all its processes are gone.
///
///     running --a failure--> settling --a short while--> ending
///        \----all ranks exited, an error, or a stop-----/
///
/// It notes what happened, and leaves the judgement to RunLoop.
class Attempt {
 public:
  Attempt(Run& run, Committer& committer, WriterQueue& writer, LaunchRequest request);

  void on_rank_exit(int rank, policies::Ending ending);
  /// Returns the answer to a Worker that wants to join.
  [[nodiscard]] ToRank on_hello(const from_rank::Hello& hello);
  void on_message(int rank, const FromRank& message, const Files& files);
  void on_worker_left(int rank);
  void on_tick(const Vitals& vitals);
  void on_sample(const PoolSample& sample);
  void on_commit_ended(const checkpoint::SnapshotInfo& info, const std::optional<Problem>& problem);
  void on_resumed() { hang_watch_.excuse(run_.now()); }
  void on_finding(policies::Finding finding);
  void on_error(const Error& error);
  void on_node_lost();
  /// Lets the ranks save and leave, until the stop timeout.
  void stop(int signal);
  /// Kills the pool now.
  void end();

  /// Adds what this attempt saw to what the host collected.
  void complete(policies::Evidence& evidence);

  [[nodiscard]] bool failed() const { return failed_; }
  /// Whether it failed only in that a Worker never finished: no process that we started showed an error.
  [[nodiscard]] bool failed_silently() const { return failed_silently_; }
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }
  [[nodiscard]] bool linked() const { return workers_.has_value(); }
  /// Whether the trainer starts its own ranks, and some have yet to join.
  [[nodiscard]] bool awaits_own_ranks() const { return !request_.ranks && linked() && !workers_->all_joined(); }
  /// Whether the ranks called finish(), and their last step is durable.
  [[nodiscard]] bool finished() const;
  /// Whether all that we started on this node has exited with 0.
  [[nodiscard]] bool is_done_on(int node) const;
  /// Whether a Worker is still at work under this process that we started.
  [[nodiscard]] bool has_worker_under(int rank) const;
  [[nodiscard]] std::uint64_t mapped_slot_bytes() const { return linked() ? workers_->snapshots().mapped_bytes() : 0; }

 private:
  enum class State { running, settling, ending };

  void fail_after(Duration wait);
  void fail_silently(int rank, Duration wait);
  void end_after(Duration grace);
  void check_progress();
  void check_stop();
  void check_workers();
  void check_growth();
  void publish();
  [[nodiscard]] policies::Elapsed elapsed() const;
  [[nodiscard]] bool all_exited() const { return std::cmp_equal(exited_.size(), processes_); }

  Run& run_;
  Committer& committer_;
  WriterQueue& writer_;
  LaunchRequest request_;
  int processes_;  ///< That we started, on all nodes.
  Time start_;
  Time last_published_;
  policies::Elapsed last_step_{};  ///< When a Worker last finished one, or a wrapped trainer last printed.

  State state_ = State::running;
  bool failed_ = false;
  bool failed_silently_ = false;
  bool stacks_dumped_ = false;
  Time settled_;
  std::optional<Time> stop_deadline_;
  std::set<int> exited_;
  std::map<int, std::pair<policies::Ending, policies::Elapsed>> endings_;
  std::optional<policies::Finding> finding_;
  std::optional<Error> error_;

  Vitals vitals_;
  PoolSample sample_;
  HangWatch hang_watch_;
  GrowthWatch growth_watch_;
  std::optional<std::int64_t> last_step_to_fit_;  ///< Once a snapshot of it is staged, the attempt ends.
  std::optional<Workers> workers_;                ///< Once one has joined.
};

}  // namespace supervise::supervisor
