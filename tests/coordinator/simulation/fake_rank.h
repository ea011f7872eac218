#pragma once

#include <array>
#include <deque>
#include <memory>
#include <optional>

#include "supervisor/protocol/measurements.h"
#include "tests/coordinator/simulation/world.h"

namespace supervise::supervisor::simulation {

class FakeAgent;

/// One rank's part of a snapshot, in memory.
struct Slot {
  std::optional<SnapshotId> holds;  ///< Empty while it is torn.
  bool failed_validation = false;
  bool writable = true;  ///< Its rank is alive.
};

/// A data-parallel trainer's rank, with the Worker's half of the protocol as in worker/supervised_link.cc.
class FakeRank : public std::enable_shared_from_this<FakeRank> {
 public:
  FakeRank(World& world, FakeAgent& agent, int rank, int ranks)
      : world_(world), agent_(agent), rank_(rank), ranks_(ranks) {}

  void start();
  void receive(const ToRank& message, std::vector<std::shared_ptr<Slot>> slots);
  /// All ranks have reached the collective of the next step.
  void take_step();
  void exit(policies::Ending ending);
  /// An exception in the forward pass. It does nothing unless the rank is in one.
  void raise();

  [[nodiscard]] bool alive() const { return state_ != State::dead; }
  [[nodiscard]] std::optional<RankPulse> pulse() const { return joined_ ? std::optional(pulse_) : std::nullopt; }
  [[nodiscard]] std::uint64_t bytes() const { return 1000U * (1 + rank_ % 3); }
  [[nodiscard]] bool holds(SnapshotId id) const;

 private:
  /// What the training thread is waiting for.
  enum class State { busy, restore, answer_to_want, verdict, saved, farewell, dead };

  /// Does nothing if the rank has died by then.
  void after(Duration usual, std::function<void()> action);
  void wait_for(State state);
  void read_mailbox();
  void on_message(const ToRank& message);
  void load(SnapshotId id);
  void on_step();
  void go_on();
  void want(bool last);
  void take(const to_rank::Take& order, const std::function<void()>& then);
  void take_at_failure(const to_rank::TakeAtFailure& order);
  void miss(const to_rank::Take& order);
  [[nodiscard]] std::int64_t step() const { return pulse_.heartbeat.step; }

  World& world_;
  FakeAgent& agent_;
  const int rank_;
  const int ranks_;
  State state_ = State::busy;
  bool joined_ = false;
  RankPulse pulse_;
  std::deque<ToRank> mailbox_;
  std::vector<std::shared_ptr<Slot>> slots_to_load_;
  std::optional<std::pair<SnapshotId, std::int64_t>> loaded_;
  std::array<std::shared_ptr<Slot>, 2> slots_;
  std::optional<SnapshotId> writing_;
  std::optional<to_rank::Take> named_;
  std::int64_t awaited_ = 0;  ///< The sequence whose Cancel the training thread must see.
  std::int64_t taken_ = 0;    ///< The sequence of the last snapshot that it took.
  std::int64_t cancelled_ = 0;
  Adapted adapted_;
  bool in_forward_pass_ = false;
  bool updating_ = false;  ///< Its weights are no longer those of the last step.
  bool measured_ = false;
  bool finishing_ = false;
  bool stopped_ = false;
};

}  // namespace supervise::supervisor::simulation
