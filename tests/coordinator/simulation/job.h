#pragma once

#include <deque>
#include <optional>

#include "supervisor/coordinator/coordinator.h"
#include "tests/coordinator/simulation/fake_agent.h"

namespace supervise::supervisor::simulation {

/// One life of the supervisors of all nodes. It stands in for launch/head_node.cc, and for the ranks' collectives.
class Job {
 public:
  /// Opens the run from the journal on the world's disk.
  explicit Job(World& world);

  /// Has a random fault strike within this time.
  void plan_fault(Duration within);
  /// The same for the arrival of a node, or the loss, stop or hardware fault of one that is not the head node.
  void plan_change_of_nodes(Duration within);
  /// Returns the exit code, or nothing if the head node was killed.
  std::optional<int> run();

  // For the fakes.
  void deliver(int node, const Report& report);
  void reach_collective();
  /// A rank begins its update, with these knobs.
  void on_update(const Adapted& adapted);
  void on_begun(SnapshotId id, std::int64_t step);
  void on_overwrite(SnapshotId id, const FakeAgent& agent);
  /// The latest that has had this number.
  [[nodiscard]] FakeAgent& agent(int node);
  [[nodiscard]] const FakeAgent* find_by_key(const std::string& key) const {
    return &*std::ranges::find(agents_, key, &FakeAgent::key);
  }
  [[nodiscard]] bool has_live_rank() const { return std::ranges::any_of(agents_, &FakeAgent::has_live_rank); }
  [[nodiscard]] bool has_unkillable_rank() const { return std::ranges::any_of(agents_, &FakeAgent::unkillable); }
  [[nodiscard]] bool is_writing_slots() const { return std::ranges::any_of(agents_, &FakeAgent::is_writing_slots); }
  [[nodiscard]] bool has_lost_a_node() const { return !std::ranges::all_of(agents_, &FakeAgent::up); }

 private:
  void carry_out(std::vector<AddressedOrder> orders);
  void record(const Event& event);
  void check_start(const order::Start& start);
  void check_exit(int code);
  void tick();
  void strike();
  void change_nodes();
  void lose(FakeAgent& agent);
  void check_members(const std::vector<Member>& members);

  World& world_;
  std::deque<FakeAgent> agents_;
  std::optional<Coordinator> coordinator_;
  History durable_;  ///< The sum of the journal on the disk.
  Time last_record_;
  std::set<int> numbers_in_use_;  ///< As in launch/network/roster.h.
  std::set<const FakeAgent*> left_out_;
  std::vector<const FakeAgent*> members_;
  std::set<SnapshotId> cancelled_;
  std::optional<int> exit_code_;
  bool killed_ = false;

  // Of the current attempt.
  std::int64_t attempt_ = 0;
  int world_size_ = 0;
  int in_collective_ = 0;
  std::optional<Adapted> knobs_of_update_;
  std::int64_t step_to_stop_at_ = 0;
  std::optional<std::int64_t> stopped_at_;  ///< Until the ranks have begun again after a planned restart.
  std::optional<SnapshotId> begun_from_;
};

}  // namespace supervise::supervisor::simulation
