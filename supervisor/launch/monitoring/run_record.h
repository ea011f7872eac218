// A run's past, attempt by attempt. Its times count from the run's start, and leave out the waits between supervisors,
// such as days in a queue.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "supervisor/base/wall_time.h"
#include "supervisor/launch/monitoring/samples.h"
#include "supervisor/protocol/events.h"

namespace supervise::supervisor {

struct AttemptRecord {
  event::Attempt started;
  Seconds begin{};
  Seconds end{};
  std::optional<event::Restored> restored;
  std::optional<Seconds> ready;           ///< When a Worker had loaded its state, or began without any.
  std::optional<std::int64_t> last_step;  ///< The furthest that it is known to have come.
  std::optional<event::Failure> failure;
  std::vector<Sample> samples;
  bool has_resume_knob = false;
  std::optional<std::int64_t> resumed_step;  ///< Of the trainer's own checkpoint that it was given, if known.

  [[nodiscard]] std::int64_t first_step() const { return restored ? restored->step : resumed_step.value_or(0); }
  /// False if the trainer resumed from a checkpoint of its own whose step is not known.
  [[nodiscard]] bool knows_first_step() const {
    return restored || resumed_step || !started.resume || started.resume->from == ResumePoint::From::zero;
  }
};

struct LiftRecord {
  event::Lifted event;
  Adapted lifted;  ///< The knobs that it changed, with the values that they had.
};

struct RunRecord {
  std::optional<WallTime> began;
  Seconds length{};
  Seconds waited{};          ///< With no supervisor.
  bool is_observed = false;  ///< The steps were counted by the hook, and not by a Worker.
  std::vector<AttemptRecord> attempts;
  std::vector<event::Committed> checkpoints;
  std::vector<event::Rescued> rescues;
  std::vector<LiftRecord> lifts;
};

/// Builds the record from the events of a journal, which may have lost any of its lines.
class RecordReader {
 public:
  explicit RecordReader(std::filesystem::path run_dir) : run_dir_(std::move(run_dir)) {}

  /// An EventVisitor.
  void operator()(const Event& event, std::optional<WallTime> time);
  RunRecord finish();

 private:
  void on(const event::Started& event);
  void on(const event::Attempt& event);
  void on(const event::Described& event);
  void on(const event::Saved& event);
  void on(const event::Restored& event);
  void on(const event::Committed& event);
  void on(const event::Failure& event);
  void on(const event::Rescued& event) { record_.rescues.push_back(event); }
  void on(const event::Lifted& event);
  void on(const event::Reconfigured& event) { adapted_ = event.adapted; }
  void on(const event::Updates& /*event*/) { record_.is_observed = true; }
  void on(const event::Linked& /*event*/) { record_.is_observed = false; }
  void on(const auto& /*event*/) {}
  AttemptRecord* find(std::int64_t attempt);

  std::filesystem::path run_dir_;
  RunRecord record_;
  Seconds now_{};
  Adapted adapted_;
  std::map<std::filesystem::path, std::optional<std::int64_t>> own_steps_;  ///< Of the trainer's own checkpoints.
  bool has_resume_knob_ = false;
  bool open_ = false;  ///< The last attempt has not been seen to end.
};

}  // namespace supervise::supervisor
