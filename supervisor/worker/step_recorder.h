#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "checkpoint/slot/step_record.h"
#include "supervisor/worker/link.h"

namespace supervise::supervisor {

/// Decides which steps get a record, so that records take a bounded share of training's time. That is every step if it
/// can be afforded, and otherwise every second, fourth and so on. Ranks decide alone, and powers of two make them meet.
class RecordBudget {
 public:
  [[nodiscard]] bool allows(std::int64_t step) const { return (step & (stride_ - 1)) == 0; }
  /// `cost` is how long the training thread took to make the record of this step.
  void on_record(std::int64_t step, Duration cost, Time now);
  /// The state does not lend itself to records at present.
  void on_refusal();

 private:
  std::int64_t stride_ = 1;
  std::int64_t records_ = 0;
  Duration spent_{};
  std::optional<std::pair<std::int64_t, Time>> last_;
  // Running means, in seconds.
  double cost_ = 0;
  double step_time_ = 0;
};

/// Keeps records of a rank's last steps, and knows for how long each can still give a snapshot.
///
/// A record that points to the trainer's tensors is good until the next update begins, which fence() tells. On a GPU,
/// the host runs ahead, so marks in the trainer's stream tell when the copies are done and when the update begins.
///
/// Now and then a record is on trial: all its tensors are hashed at the step, and again at the fence. Those that differ
/// are copied from then on. No record points to anything before one has passed, unless it is on trial itself.
class StepRecorder {
 public:
  /// Is given each new slot, by its index.
  using OnNewSlot = std::function<void(int, const checkpoint::Slot&)>;

  StepRecorder(WorkerState& worker, OnNewSlot on_new_slot) : worker_(worker), on_new_slot_(std::move(on_new_slot)) {}
  StepRecorder(const StepRecorder&) = delete;
  StepRecorder& operator=(const StepRecorder&) = delete;
  ~StepRecorder();

  /// On the training thread, once the pulse holds the new step. Throws what a `save` throws.
  void on_step();
  /// The training thread will finish no more steps.
  void close() { closed_ = true; }

  // Any thread may call these.
  void on_fence();
  /// While snapshots have slots in memory, records may be larger too.
  void set_has_slots(bool has_slots) { has_slots_ = has_slots; }
  /// Whether the step has no complete record yet, but may still get one.
  [[nodiscard]] bool is_coming(std::int64_t step) const;
  /// As StepRecord::with_payload(). It also throws Damaged if the next update has begun, before or after `use`.
  void with_payload(std::int64_t step, checkpoint::Place place, const std::optional<std::vector<int>>& theirs,
                    const std::function<void(const checkpoint::Capture&)>& use) const;

 private:
  /// What a thread of the GPU's driver may set.
  struct Marks {
    std::atomic<bool> complete{false};
    std::atomic<bool> device_updates{false};
  };
  struct Kept {
    std::unique_ptr<checkpoint::StepRecord> record;
    std::shared_ptr<checkpoint::Slot> slot = {};
    checkpoint::StepRecord::Owners owners = {};  ///< The mutex guards it.
    std::shared_ptr<Marks> marks = std::make_shared<Marks>();
    std::atomic<bool> host_updates{false};
    bool on_trial = false;
  };

  void record(std::int64_t step, bool fenced);
  void keep(std::shared_ptr<Kept> kept);
  void mark_complete(const Kept& kept);
  /// Ends the time in which the newest record's tensors stay as they are. Returns it, unless that had ended before.
  std::shared_ptr<Kept> begin_update(bool at_fence);
  [[nodiscard]] std::shared_ptr<Kept> find(std::int64_t step) const;

  WorkerState& worker_;
  OnNewSlot on_new_slot_;
  RecordBudget budget_;
  std::shared_ptr<HeartbeatPage> page_;  ///< A mapping that the driver's thread may outlive us with.
  std::int64_t records_with_pointers_ = 0;
  std::size_t next_ = 0;

  std::atomic<bool> fenced_{false};
  std::atomic<bool> closed_{false};
  std::atomic<bool> has_slots_{false};
  std::atomic<bool> points_{false};  ///< `pointing_` is set.
  std::atomic<std::int64_t> last_step_{0};

  mutable std::mutex mutex_;
  /// One is being written, one may wait for the GPU, and one is complete.
  std::array<std::shared_ptr<Kept>, 3> kept_;
  std::shared_ptr<Kept> pointing_;
  std::set<std::string> changing_;
  bool passed_trial_ = false;
};

}  // namespace supervise::supervisor
