#pragma once

#include <map>
#include <memory>
#include <optional>

#include "supervisor/protocol/orders.h"
#include "supervisor/protocol/reports.h"
#include "tests/coordinator/simulation/fake_rank.h"

namespace supervise::supervisor::simulation {

class Job;

/// One node: its link to the head node, its ranks, its slots and its writer.
class FakeAgent {
 public:
  FakeAgent(World& world, Job& its_job, int its_node)
      : job(its_job), node(its_node), key(std::to_string(world.random())), world_(world) {}

  /// Both cross the link, which delays messages but keeps their order.
  void send(Order order);
  void report(Report report);

  // For its ranks.
  void say(int rank, const FromRank& message, const std::shared_ptr<Slot>& slot = {});
  void on_exit(int rank, bool joined, policies::Ending ending);

  void heartbeat();
  /// The node goes down with all its processes. If the head node is to notice, the caller reports that.
  void crash();
  /// The head node has hung up, so it hears nothing more.
  void remove();
  void kill_writer(bool silently);

  [[nodiscard]] bool has_live_rank() const;
  [[nodiscard]] bool holds_slots() const { return !slots_.empty(); }
  [[nodiscard]] bool is_writing_slots() const { return writing_slots_; }
  /// Whether its ranks have been told to map two slots each.
  [[nodiscard]] bool has_two_slots() const { return usage_.mapped == 2 * bytes(); }

  Job& job;
  const int node;
  const std::string key;  ///< For its slots. No other has it, even with the same number.
  bool up = true;
  bool removed = false;
  bool unkillable = false;
  std::string output;  ///< Of its first rank.
  std::map<int, std::shared_ptr<FakeRank>> ranks;

 private:
  /// Does nothing if the node is down by then.
  void after(Duration usual, std::function<void()> action);
  void obey(const Order& order);
  void on(const order::Start& order);
  void on(const order::Signal& order);
  void on(const order::Sample& order);
  void on(const order::End& order);
  void on(const order::Answer& order);
  void on(const order::Tell& order);
  void on(const order::HoldSlots& order);
  void on(const order::Validate& order);
  void on(const order::Write& order);
  void on(const order::KillWriter& /*order*/) { kill_writer(true); }
  void on(const order::Notify& /*order*/) {}
  void on(const auto& /*order*/) { require(false, "a follower gets no order that is meant for the head node"); }
  /// Every rank's slot, wherever it is. One that cannot be reached is null.
  [[nodiscard]] std::vector<std::shared_ptr<Slot>> slots_for(const to_rank::Load& load);
  void end_pool(std::int64_t attempt);
  from_writer::Done do_job(const WriterJob& task, const std::map<int, std::shared_ptr<Slot>>& slots);
  from_writer::Done commit(const checkpoint::SnapshotInfo& snapshot);
  [[nodiscard]] std::uint64_t bytes() const;

  World& world_;
  Time last_order_;
  Time last_report_;
  std::int64_t attempt_ = 0;
  bool starting_ = false;
  std::vector<Order> deferred_;
  std::map<SnapshotId, std::map<int, std::shared_ptr<Slot>>> slots_;
  SlotUsage usage_;
  std::optional<std::int64_t> writer_job_;
  bool writing_slots_ = false;
};

}  // namespace supervise::supervisor::simulation
