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
struct Trainee {
  checkpoint::Place place;
  std::vector<checkpoint::Tracked> tracked;
  HeartbeatPage page;
  // The Link sets these when it is made.
  int stage = 0;
  std::int64_t first_step = 0;  ///< Links count the steps of the whole run, and the trainer those of its stage.
  bool superseded = false;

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
  /// Also sets the step in the pulse.
  virtual std::int64_t restore() = 0;
  /// The pulse holds the new step. `sound` tells whether its loss was finite, and may wait for a GPU to do so.
  virtual void stepped(const std::function<bool()>& sound) = 0;
  /// Any thread may call this one.
  virtual void fence() {}
  virtual void before_evaluation() = 0;
  virtual void report(const from_rank::Metric& metric) = 0;
  virtual void diverged(const std::string& evidence) = 0;
  virtual void inexact(const std::string& /*reason*/) {}
  virtual bool stopping() = 0;
  /// Returns the exit code.
  virtual int finish() = 0;
};

/// Marks the save phase while it lives. An exception leaves the phase as it is, for the diagnosis.
class Saving {
 public:
  explicit Saving(Pulse& pulse) : pulse_(pulse), before_(pulse.phase.exchange(Phase::save)) {}
  Saving(const Saving&) = delete;
  Saving& operator=(const Saving&) = delete;
  ~Saving() {
    if (std::uncaught_exceptions() == 0) pulse_.phase = before_;
    pulse_.beat();
  }

 private:
  Pulse& pulse_;
  Phase before_;
};

std::unique_ptr<Link> link_to_supervisor(Trainee& trainee, const std::string& address, const WorkerOptions& options);
std::unique_ptr<Link> link_to_disk(Trainee& trainee, const WorkerOptions& options);

}  // namespace supervise::supervisor
