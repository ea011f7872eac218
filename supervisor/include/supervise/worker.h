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

#include <chrono>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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
  /// The value when the cap is first needed. Later remedies lower it. With -1, it is not used before describe_cap().
  std::int64_t first = 0;
  std::int64_t floor = 1;
  bool changes_results = true;  ///< False if the cap only splits the same work into pieces.
};

struct MicroBatch {
  std::vector<std::int64_t> samples;  ///< Indices into the data set. Never empty.
  /// Multiply the micro-batch's mean loss by this. Summed on each rank and averaged over ranks, as DDP does, the
  /// result is the mean over the global batch. It is 0 for a filler that only keeps the ranks' collectives in step.
  double weight = 0;
};

/// One rank's share of an update. Every rank gets equally many micro-batches.
using Batch = std::vector<MicroBatch>;

/// How a batch that does not fit is worked on.
struct Split {
  std::int64_t pieces = 1;
  bool recomputed = false;  ///< With gradient checkpointing.
};

/// How far a rank has got with the collectives of one process group.
struct CollectiveCount {
  std::string group;
  std::int64_t begun = 0;
  std::string last = {};  ///< The name of the last one, such as "all_reduce", if it is known.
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
  /// Before finish(), it calls save_after_failure().
  ~Worker();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int ranks() const;
  /// Whether this stage has finished before and a later one has begun. restore() then loads its final state, step()
  /// throws Error, and nothing is saved.
  [[nodiscard]] bool superseded() const;
  /// As an absolute path.
  [[nodiscard]] const std::filesystem::path& run_dir() const;

  // Knobs. Each call offers the supervisor a remedy, and returns the value for this attempt. Every rank makes the
  // same calls.

  /// A limit on the work that one sample may cause. It is empty until a memory failure calls for it.
  [[nodiscard]] std::optional<std::int64_t> cap(std::string_view name, const CapOptions& options);
  /// Whether to evaluate on each rank's own share, rather than gathering from all ranks.
  [[nodiscard]] bool local_eval();
  /// Whether to compute activations again in the backward pass, rather than keep them.
  [[nodiscard]] bool gradient_checkpointing();
  /// Whether to move each evaluation batch's outputs off the GPU.
  [[nodiscard]] bool eval_offload();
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
  /// Replaces CapOptions::first, for a trainer that learns the sizes of its samples as it runs.
  void describe_cap(std::string_view name, std::int64_t first);
  /// Says that a resumed run may differ from one that was never stopped. A restart shows it in place of "exact".
  /// The Worker calls it by itself if the data position or the scheduler is evidently not tracked.
  void inexact(std::string_view reason);
  /// Says that this run has left the course that it would have had with no restart, as when its data is not what it
  /// was. The reason is shown wherever the run's outcome is, as that of a remedy which can change results.
  void changed_results(std::string_view reason);
  /// Says that these need no tracking, so that the Worker does not call inexact() for them. Call it before restore().
  void derived_from_step(const DerivedFromStep& derived);

  /// Says that the ranks divide the model or the optimizer among them. Fewer ranks are then no remedy, no rank does a
  /// batch again on its own, and none stands in for a dead one. The first snapshot that has a Shard says so too.
  void holds_shards();
  /// For tensor or pipeline parallelism, where several ranks work on the same samples: this rank's place among the
  /// groups that work on different ones. Call it before making a Sampler, which otherwise gives each rank its own.
  void data_parallel(int rank, int ranks);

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

  /// Calls `pass` for each micro-batch, and returns the sum of the results. If an allocation is refused, it calls
  /// `reset`, cuts that micro-batch in two, and starts over, with no restart. If one sample is too much, the exception
  /// goes on. It also serves inside evaluate().
  ///
  /// `pass` is the forward and backward pass, and must not communicate with other ranks. `reset` must undo what the
  /// passes have done, as zero_grad() does.
  double accumulate(const Batch& batch, const std::function<double(const MicroBatch&)>& pass,
                    const std::function<void()>& reset);
  /// Names what the rank is about to work on, for the message about a failure. Sampler and accumulate() call it for
  /// you, with no shapes. `count` is how many samples it holds at once, if that is not the number of indices.
  void describe_batch(std::span<const std::int64_t> samples, std::string_view shapes, std::int64_t count = 0);
  /// Whether --skip-batches leaves out the batch of the next update: read it, do not train on it, and call step(). It
  /// is the same on every rank. A Sampler passes over such a batch by itself, and this is then always false.
  [[nodiscard]] bool skips_batch();

  // The parts of accumulate(), for a loop that cuts its batches itself.

  /// Call it once for each batch. It says how to begin, which is with the whole unless several in a row did not fit.
  [[nodiscard]] Split first_split();
  /// After an exception with this message: whether it is a refused allocation, and the batch may be tried again in
  /// pieces of so many samples, or with 0 whole. `changes_results` replaces the caveat of the batch knob.
  [[nodiscard]] bool may_retry(std::string_view message, std::int64_t samples,
                               std::optional<std::string_view> changes_results = {});
  /// Reports that the batch has been done after all. `lost` is the time that was spent in vain.
  void rescued(const Split& split, std::chrono::duration<double> lost,
               std::optional<std::string_view> changes_results = {});

  /// Counts one finished update, and takes a snapshot if one is due. Call it last in the loop, when the tracked state
  /// is what the next update should start from. It never waits for other ranks.
  void step();
  /// No snapshot is taken while the loss is not finite, and many such steps in a row mean that training has diverged.
  void step(double loss);
  /// The same, for a loss that a GPU is still computing. `read_loss` is called once: in the next step, or sooner if a
  /// snapshot is due. So training does not wait for the device in every step.
  void step_deferred(std::function<double()> read_loss);
  /// Call it in every step, just before the optimizer's update. Snapshots are then copied beside the forward and
  /// backward pass, and this waits until they have been. It does not bear on results: a snapshot whose state changes
  /// too soon is noticed and taken again. Any thread may call it, and with nothing to wait for it takes nanoseconds.
  /// Until it is called, a failure can still be met with a snapshot of the last step.
  void fence();
  /// Shows that the rank is alive during long work between steps, such as rebuilding a data set.
  void heartbeat();

  /// Takes a snapshot, then runs `body` as the eval phase. A crash in it loses no training. It takes none once the
  /// next update has begun, which Sampler::next(), accumulate(), describe_batch() and fence() each tell it.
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
  /// After finish() has returned 75: whether the supervisor is about to start the trainer again, with other settings.
  [[nodiscard]] bool restarts() const;
  /// For a rank that is about to exit on an error: lets the supervisor take a snapshot of the last finished step, if
  /// that is still possible. The destructor and std::terminate() call it for you.
  void save_after_failure();
  /// After a hang, `count` is called on another thread, to find the rank that the others are waiting for.
  void count_collectives_with(std::function<std::vector<CollectiveCount>()> count);
  /// For an attached Worker that cannot go on: dismisses those of all ranks, and tells the user why. With `restart`,
  /// the trainer cannot go on either, and the run is started again with nothing attached.
  void detach(std::string_view reason, bool restart);
  /// For an adapter which finds that the trainer derives its batch or its rate from the number of ranks. The run is
  /// started again without SUPERVISE_PLANNED_RANKS, which would make up for other ranks a second time.
  void follows_ranks();
  /// For an adapter which finds that the first step after each start sums the gradients in another order, as DDP's does
  /// on three or more ranks. A restart then does not say "exact". Unlike inexact(), it rules out no restart.
  void reorders_sums();

 private:
  friend class Sampler;

  /// Declares the micro-batch as one that may change between two steps, and says that skipped batches are seen to.
  [[nodiscard]] std::int64_t join_sampler(std::int64_t wanted, const SizeOptions& options);
  [[nodiscard]] std::int64_t micro_batch_now(std::int64_t wanted, std::int64_t floor);
  void pin_micro_batch();
  void on_sampler_saved();
  [[nodiscard]] int data_rank() const;
  [[nodiscard]] int data_ranks() const;
  // These count the steps of the whole run.
  [[nodiscard]] std::int64_t restored_step() const;
  [[nodiscard]] std::int64_t finished_step() const;
  [[nodiscard]] std::int64_t skipped_batches(std::int64_t after, std::int64_t until) const;

  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace supervise
