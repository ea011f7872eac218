// A rank's link to the supervisor. A trainer uses it in this order:
//
//   supervise::Worker worker;
//   const auto max_spans = worker.cap("max_spans", {.first = 200, .floor = 25});   // 1. knobs
//   worker.track("model", state);                                                 // 2. state
//   for (auto done = worker.restore(); !worker.stopping(); ++done) {              // 3. the loop
//     if (due_for_eval(done)) worker.evaluate([&] { evaluate(); });
//     if (done >= steps) break;
//     const double loss = forward_and_backward();
//     worker.fence();
//     optimizer.step();
//     worker.step(loss);
//   }
//   return worker.finish();
//
// A call out of order throws std::logic_error. A rank has one Worker, and one thread calls it.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "supervise/error.h"
#include "supervise/options.h"
#include "supervise/state.h"

namespace supervise {

struct WorkerOptions {
  /// For ranks that the trainer spawns itself. By default they are RANK and WORLD_SIZE, or else 0 and 1.
  std::optional<int> rank = {};
  std::optional<int> ranks = {};

  // These three apply only with no supervisor, when the Worker writes checkpoints itself, synchronously.
  std::filesystem::path run_dir = {};  ///< By default it follows from the working directory and the command.
  Interval checkpoint_every = {};
  Keep keep = {};

  /// For a program that runs several trainings in turn, such as the folds of a cross-validation: the name of this one.
  /// Once finish() has returned 0, the process may create a Worker for the next. Keep the name the same in each start.
  std::string stage = {};

  // These two are for the adapters of frameworks, under a supervisor.
  /// The trainer did not ask for this Worker. So what would otherwise end the run only dismisses the Worker: its
  /// constructor, or the next call that waits for the supervisor, throws Error, and the trainer should go on without
  /// it.
  bool attached = false;
  /// Training can be resumed only where evaluate() or finish() is called, so no snapshot is taken in step().
  bool snapshots_on_request = false;
};

struct SizeOptions {
  std::int64_t floor = 1;
  /// If another value can change what is trained: why, such as "the loss uses in-batch negatives".
  std::string changes_results = {};
  std::string label = {};  ///< What the trainer's user calls this setting, for messages.
};

/// What the trainer computes from the step alone, so that it need not be tracked.
struct DerivedFromStep {
  bool data = false;
  bool learning_rate = false;
};

struct CapOptions {
  std::int64_t first = 0;  ///< The value when the cap is first needed. Later remedies lower it.
  std::int64_t floor = 1;
  bool changes_results = true;  ///< False if the cap only splits the same work into pieces.
};

/// An object that saves and loads itself, as Sampler does.
template <typename T>
concept Stateful = requires(T& object, StateWriter& out, StateReader& in) {
  object.save(out);
  object.load(in);
};

class Worker {
 public:
  /// Joins the supervisor that started this process or, if there is none, opens a run directory. Throws Error.
  /// SIGTERM, SIGINT and the other signals that schedulers send then ask for a stop, unless the program handles them.
  explicit Worker(const WorkerOptions& options = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  /// Saves nothing: only finish() does.
  ~Worker();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int ranks() const;
  /// Whether this stage has finished before and a later one has begun. restore() then loads its final state, step()
  /// throws Error, and nothing is saved.
  [[nodiscard]] bool superseded() const;

  // Knobs. Each call offers the supervisor a remedy, and returns the value for this attempt. Every rank makes the
  // same calls.

  /// A limit on the work that one sample may cause. It is empty until a memory failure calls for it.
  [[nodiscard]] std::optional<std::int64_t> cap(std::string_view name, const CapOptions& options);
  /// Whether to evaluate on each rank's own share, rather than gathering from all ranks.
  [[nodiscard]] bool local_eval();
  /// For a trainer that keeps its global batch whatever this returns. Sampler calls it for you.
  [[nodiscard]] std::int64_t micro_batch(std::int64_t wanted, std::int64_t floor = 1);
  [[nodiscard]] std::int64_t micro_batch(std::int64_t wanted, const SizeOptions& options);
  [[nodiscard]] std::int64_t eval_batch(std::int64_t wanted, std::int64_t floor = 1);
  [[nodiscard]] std::int64_t eval_batch(std::int64_t wanted, const SizeOptions& options);
  [[nodiscard]] std::int64_t loader_workers(std::int64_t wanted);
  [[nodiscard]] std::int64_t loader_workers(std::int64_t wanted, std::string_view label);

  // What the supervisor may promise. A reason is a short clause, which the user is shown.

  /// Says that a sample's loss depends on the others in its micro-batch, so that a smaller micro-batch, or fewer
  /// ranks, can change results. Tracking a model that trains BatchNorm layers calls it for you.
  void couples_samples(std::string_view reason);
  /// Replaces the reason why a declared knob changes results, for a trainer that learns that only as it runs. An
  /// empty reason says that it does not, and an empty label keeps the old one.
  void describe_knob(std::string_view name, std::string_view changes_results, std::string_view label = {});
  /// Says that a resumed run may differ from one that was never stopped. A restart shows it in place of "exact".
  /// The Worker calls it by itself if the data position or the scheduler is evidently not tracked.
  void inexact(std::string_view reason);
  /// Says that this run has left the course that it would have had with no restart, as when its data is not what it
  /// was. The reason is shown wherever the run's outcome is, as that of a remedy which can change results.
  void changed_results(std::string_view reason);
  /// Says that these need no tracking, so that the Worker does not call inexact() for them. Call it before restore().
  void derived_from_step(const DerivedFromStep& derived);

  /// Adds state to every snapshot. What it refers to must live until finish() returns.
  void track(std::string_view name, State state);
  template <Stateful T>
  void track(std::string_view name, T& object) {
    track(name,
          State{[&object](StateWriter& out) { object.save(out); }, [&object](StateReader& in) { object.load(in); }});
  }

  /// Loads the last good step, the same on every rank, and returns it: the number of finished updates, 0 in a new run.
  /// Throws StateMismatch for another model's checkpoint, and Error if there are checkpoints but none loads. Under a
  /// supervisor, that reports either and ends the run instead.
  [[nodiscard]] std::int64_t restore();

  /// Counts one finished update, and takes a snapshot if one is due. Call it last in the loop, when the tracked state
  /// is what the next update should start from. It never waits for other ranks.
  void step();
  /// No snapshot is taken while the loss is not finite, and many such steps in a row mean that training has diverged.
  void step(double loss);
  /// The same, for a loss that a GPU is still computing. `read_loss` is called once: in the next step, or sooner if a
  /// snapshot is due. So training does not wait for the device in every step.
  void step_deferred(std::function<double()> read_loss);
  /// Call it in every step, just before the optimizer's update. Snapshots are then copied beside the forward and
  /// backward pass, and this waits until they have been. It bears on speed alone: a snapshot whose state changes too
  /// soon is noticed and taken again. Any thread may call it, and with nothing to wait for it takes nanoseconds.
  void fence();
  /// Shows that the rank is alive during long work between steps, such as rebuilding a data set.
  void heartbeat();

  /// Takes a snapshot, then runs `body` as the eval phase. A crash in it loses no training.
  void evaluate(const std::function<void()>& body);
  /// The same with no snapshot, for an evaluation in the middle of an update.
  void evaluate_without_snapshot(const std::function<void()>& body);

  /// Names the epoch in messages. Sampler calls it for you.
  void epoch(std::int64_t number);
  /// Says at which step the run will end, so that `supervise status` can tell the time left. 0 means unknown.
  void total_steps(std::int64_t count);
  /// Records a result for the current step, such as a validation loss, by which Keep picks the best checkpoint.
  /// Only rank 0's value counts.
  void metric(std::string_view name, double value);

  /// Whether to leave the loop because the run was told to stop. It turns true after the same step on every rank.
  [[nodiscard]] bool stopping();

  /// Makes the last step durable, and returns the exit code for main(): 0, or 75 after a stop.
  /// Throws Error if it cannot be saved.
  [[nodiscard]] int finish();
  /// For an attached Worker that cannot go on: dismisses those of all ranks, and tells the user why. With `restart`,
  /// the trainer cannot go on either, and the run is started again with nothing attached.
  void detach(std::string_view reason, bool restart);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace supervise
