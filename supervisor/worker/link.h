// This folder is the code that runs inside a trainer.
//
// Worker (worker.cc) checks the trainer's calls, counts its steps, watches its loss, and passes the rest on to a Link.
// Under a supervisor, the Link receives orders through a Mailbox, copies snapshots into RankSlots by way of Overlap,
// and leaves the disk to the writer process. With no supervisor, the Link owns the run directory and commits
// checkpoints on the training thread.
//
// step() makes no system call unless a snapshot is due. It updates the Pulse, in a page of memory that the supervisor
// reads, and has a StepRecorder note what a snapshot after a failure would need. FailureSnapshots takes that one.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "checkpoint/state/snapshot.h"
#include "supervise/worker.h"
#include "supervisor/protocol/heartbeat_page.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

/// What a Worker shares with its Link.
struct WorkerState {
  checkpoint::Place place;
  std::vector<checkpoint::Tracked> tracked;
  HeartbeatPage page;
  // The Link sets these when it is made.
  std::filesystem::path run_dir = {};
  int stage = 0;
  std::int64_t first_step = 0;  ///< Links count the steps of the whole run, and the trainer those of its stage.
  bool superseded = false;
  BatchRules rules = {};
  bool sharded = false;  ///< The trainer has said so, or a snapshot has shown it.

  [[nodiscard]] Pulse& pulse() const { return page.pulse(); }
  [[nodiscard]] std::int64_t step() const { return pulse().step.load(); }
};

/// Where a Worker's snapshots and reports go: to a supervisor or, with none, straight to the run directory.
/// The training thread makes every call.
class Link {
 public:
  virtual ~Link() = default;

  /// Returns the knob's adapted value, or its own.
  virtual std::optional<std::int64_t> declare(const Knob& knob) = 0;
  /// Loads the newest snapshot, if there is one. Returns its step, and also sets that in the pulse.
  virtual std::int64_t restore() = 0;
  /// The pulse holds the new step. `loss_is_finite` may have to wait for a GPU, so call it only when a snapshot is due.
  virtual void stepped(const std::function<bool()>& loss_is_finite) = 0;
  /// Waits until no snapshot reads the trainer's memory. Unlike the other calls, this may come from any thread.
  virtual void fence() {}
  virtual void before_evaluation() = 0;
  virtual void report(const from_rank::Metric& metric) = 0;
  virtual void diverged(const std::string& evidence) = 0;
  virtual void inexact(const std::string& /*reason*/) {}
  virtual void changed_results(const std::string& reason) = 0;
  virtual void detach(const from_rank::Detach& /*detach*/) {}
  virtual void rescued(const from_rank::Rescued& rescue) = 0;
  virtual void can_skip() {}
  virtual void follows_ranks() {}
  virtual void reorders_sums() {}
  virtual void on_sharded() {}
  virtual void count_collectives_with(std::function<std::vector<CollectiveCount>()>&& /*count*/) {}
  /// The knob's adapted value for the next update, if it has one. That may take a short wait for the other ranks.
  virtual std::optional<std::int64_t> adapted_now(const std::string& knob) = 0;
  virtual void save_after_failure() {}
  [[nodiscard]] virtual bool restarts() const { return false; }
  virtual bool stopping() = 0;
  /// Returns the exit code.
  virtual int finish() = 0;
};

/// Marks the save phase while it lives. An exception leaves the phase as it is, for the diagnosis.
class SavePhase {
 public:
  explicit SavePhase(Pulse& pulse) : pulse_(pulse), before_(pulse.phase.exchange(Phase::save)) {}
  SavePhase(const SavePhase&) = delete;
  SavePhase& operator=(const SavePhase&) = delete;
  ~SavePhase() {
    if (std::uncaught_exceptions() == 0) pulse_.phase = before_;
    pulse_.beat();
  }

 private:
  Pulse& pulse_;
  Phase before_;
};

std::unique_ptr<Link> link_to_supervisor(WorkerState& worker, const std::string& address, const WorkerOptions& options);
std::unique_ptr<Link> link_to_disk(WorkerState& worker, const WorkerOptions& options);

}  // namespace supervise::supervisor
