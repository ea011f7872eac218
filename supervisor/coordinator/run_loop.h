#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "supervise/error.h"
#include "supervisor/coordinator/attempt.h"
#include "supervisor/coordinator/commands.h"
#include "supervisor/coordinator/committer.h"
#include "supervisor/coordinator/knob_set.h"
#include "supervisor/coordinator/writer_queue.h"

namespace supervise::supervisor {

/// The life of a run under one supervisor.
///
///     preparing -> starting -> running -> vetting -> preparing ...
///          \___________\_______________________\___> draining -> done
///
/// `state_` is where the run is, and `stop_signal_` is what is wanted of it: a stop may come in any state, and is
/// acted on at the next point where it can be.
class RunLoop final : public PoolEvents {
 public:
  RunLoop(Run run, std::filesystem::path run_dir, KnobSet knobs);

  void start();

  void on_prepared(const Launch& launch) override;
  void on_pool_started() override;
  void on_pool_ended(Remains remains) override;
  void on_vetted(std::optional<checkpoint::SnapshotId> good) override;
  void on_error(const Error& error, int exit_code) override;
  void on_rank_exit(int rank, policies::Ending ending) override;
  void on_hello(const from_rank::Hello& hello, const Reply& reply) override;
  void on_message(int rank, const FromRank& message, const Files& files) override;
  void on_worker_left(int rank) override;
  void on_sample(const PoolSample& sample) override;
  void on_memory_limit() override;
  void on_writer(const FromWriter& message) override;
  void on_writer_died(const std::string& how) override;
  void on_tick(const Vitals& vitals) override;
  void on_stop_signal(int signal) override;
  void on_resumed() override;
  [[nodiscard]] SlotUsage slot_usage() const override;
  /// No attempt can follow. If its pool was alive, on_pool_ended() still comes.
  void on_node_lost(const NodeLoss& loss);

  [[nodiscard]] const History& history() const { return run_.history; }

 private:
  enum class State { preparing, starting, running, vetting, freeing_slots, draining, done };

  /// A wrapped trainer that has lived so long has most likely got somewhere.
  static constexpr Duration long_life = std::chrono::minutes(10);

  [[nodiscard]] LaunchRequest launch_request(std::int64_t attempt) const;
  void refuse_to_start(const Error& error);
  void prepare();
  void announce(const Launch& launch);
  void tell_outlook();
  void begin_stop(int signal);
  void judge();
  void on_success();
  void on_failure();
  [[nodiscard]] Diagnosis diagnose() const;
  [[nodiscard]] bool made_progress() const;
  void reject_restore_point(event::Failure& event);
  void conclude(event::Ended ending);
  void conclude_stopped();
  void conclude_short_of_node();
  void on_writer_progress();
  void leave();

  Run run_;
  std::filesystem::path run_dir_;
  KnobSet knobs_;
  WriterQueue writer_;
  Committer committer_;

  State state_ = State::preparing;
  std::optional<int> stop_signal_;
  std::optional<Time> first_signal_;  ///< When the supervisor itself was first signalled.
  bool impatient_ = false;            ///< After a second Ctrl-C, nothing is waited for.
  std::optional<Attempt> attempt_;    ///< Empty while judging an attempt whose supervisor was killed.
  std::optional<NodeLoss> loss_;
  bool loss_is_blameless_ = false;  ///< The attempt had failed already, or needed that node no more.
  Remains remains_;
  std::optional<PastFailure> to_announce_;
  /// What a failure would cost a wrapped trainer. It is held back for as long as a Worker is likely to link.
  std::string outlook_;
  Time outlook_due_;
  enum class Told { nothing, wrapped, linked } told_ = Told::nothing;
  std::set<std::string> warned_;
  event::Ended ending_;
};

}  // namespace supervise::supervisor
