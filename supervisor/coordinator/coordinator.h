#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "supervisor/coordinator/announcer.h"
#include "supervisor/coordinator/attempt.h"
#include "supervisor/coordinator/failure.h"
#include "supervisor/coordinator/lifting.h"
#include "supervisor/coordinator/slot_holds.h"

namespace supervise::supervisor {

/// Makes every decision of a run. It is a pure state machine: a report goes in with the time, and orders come out. It
/// touches no clock, socket, file or process, so one machine and many take the same path, and tests can simulate both.
///
///      recovering ----------------------------------+
///                                                   v
///      preparing --> starting --> running --> validating --the decision is to restart--> freeing_slots --+
///        ^ |            |                           |                                                    |
///        | +------------+------> draining <---------+  finished, stopped, or given up                    |
///        |                          +--> done                                                            |
///        +-----------------------------------------------------------------------------------------------+
///
/// Each report is first noted by the part that it concerns. Then advance() makes the transitions that have become due.
/// An error leads to `draining` from any state. A stop may also come in any state; `stop_signal_` remembers it until it
/// can be acted on.
///
/// It owns the rules that no attempt starts while a process of the last one lives, and that exit code 0 means that the
/// last step is durable.
class Coordinator {
 public:
  Coordinator(Run run, KnobSet knobs);
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  /// Call it once, first.
  [[nodiscard]] std::vector<AddressedOrder> start();
  [[nodiscard]] std::vector<AddressedOrder> handle(int node, const Report& report, Time now);

  [[nodiscard]] const History& history() const { return run_.history; }

 private:
  enum class State {
    recovering,     ///< The head node is reading what an attempt left when its supervisor was killed.
    preparing,      ///< The head node is working out where the next attempt resumes.
    starting,       ///< The attempt is being journalled, and then the nodes start their ranks.
    running,        ///< The Attempt has its own states.
    validating,     ///< The pool is gone, and the nodes are checking the newest snapshot in their slots.
    freeing_slots,  ///< If the remedy is to do without slots, the last must be on disk before the ranks need its
                    ///< memory. A decision to wait is waited out here too.
    draining,       ///< The run has ended, but a commit may still be under way.
    done,
  };
  /// How an attempt has ended. A lost node is a failure of its own kind.
  enum class AttemptEnd { finished, stopped, reconfigured, failed };

  void on(int node, const report::Journalled& journalled);
  void on(int node, const report::Prepared& prepared);
  void on(int node, const report::Started& started);
  void on(int node, const report::Ended& ended);
  void on(int node, const report::Validated& validated);
  void on(int node, const report::Wrote& wrote) { committer_.writers.on_wrote(node, wrote); }
  void on(int node, const report::WriterDied& died) { committer_.writers.on_died(node, died); }
  void on(int node, const report::Failed& failed);
  void on(int node, const report::Exited& exited);
  void on(int node, const report::Hello& hello);
  void on(int node, const report::Said& said);
  void on(int node, const report::Observed& observed);
  void on(int node, const report::Described& described);
  void on(int node, const report::Heartbeat& heartbeat);
  void on(int node, const report::Signalled& signalled);
  void on(int node, const report::Resumed& resumed);
  void on(int /*node*/, const report::Joined& joined) { elasticity_.on_joined(joined.member); }
  void on(int node, const report::Lost& lost);
  void on(int node, const report::ResetWanted& wanted);
  /// The other reports concern only the attempt.
  void on(int node, const auto& report) {
    if (trains_on(node)) attempt_->on(node, report);
  }

  void advance();
  void watch_disk(int node, Duration wait);
  /// Takes a node for lost although it is still in touch.
  void give_up_on(int node, const std::string& how);

  [[nodiscard]] bool trains_on(int node) const { return state_ == State::running && elasticity_.is_member(node); }
  [[nodiscard]] LaunchRequest launch_request(std::int64_t attempt) const;
  [[nodiscard]] std::optional<int> given_port() const;
  void prepare();
  void start_attempt(const report::Prepared& prepared);
  /// A node or one of its ranks was told to stop. The others go on without it if they can.
  void on_stop_request(int node, int signal);
  void begin_stop(int signal);

  void on_pool_gone(AttemptResult result);
  void validate_next();
  [[nodiscard]] AttemptEnd how_it_ended() const;
  void end_attempt(std::optional<checkpoint::SnapshotId> valid);
  void on_reconfigured();
  void reset_if_wanted();
  void on_failure();

  void fail(const Error& error, int exit_code);
  void conclude_stopped();
  void conclude_short_of_node();
  void conclude(event::Ended ending);
  void exit();

  Run run_;
  const KnobSet knobs_;
  Committer committer_;
  SlotHolds slot_holds_;
  Announcer announcer_;
  Elasticity elasticity_;

  State state_ = State::preparing;
  std::optional<Attempt> attempt_;   ///< From `running` until the next is prepared. It is empty after `recovering`.
  std::optional<Lifting> lifting_;   ///< For that attempt.
  bool stopped_for_a_node_ = false;  ///< That attempt was, since one of its nodes is leaving.
  bool edits_inside_ = false;        ///< Of the attempt that is starting.
  AttemptResult result_;             ///< Of the last attempt.
  std::deque<Staged> unvalidated_;   ///< While validating, newest first.
  std::set<int> validating_;         ///< The nodes that have yet to answer for the first of those.
  std::optional<std::string> fault_;
  std::optional<PastFailure> restart_cause_;  ///< From the decision to restart until that has been announced.
  Time restart_at_;                           ///< The decision may be to wait.
  event::Ended ending_;                       ///< From `draining` on.

  // What is wanted of the run, or has happened to it, whatever its state.
  std::optional<int> stop_signal_;
  std::map<int, Time> first_signals_;  ///< When each node's supervisor was first signalled.
  bool impatient_ = false;             ///< After a second Ctrl-C, nothing is waited for.
  bool reset_wanted_ = false;
  std::optional<NodeLoss> loss_;  ///< The first of a member of the latest attempt.
  std::set<int> slow_disks_;
};

}  // namespace supervise::supervisor
