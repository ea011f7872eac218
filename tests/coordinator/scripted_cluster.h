#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/coordinator/coordinator.h"

namespace supervise::supervisor {

/// Drives a Coordinator with nodes, writers and a clock that are all turned by hand.
class ScriptedCluster {
 public:
  /// Starts the run, and its first attempt. `options.cluster.nodes` nodes have `options.ranks` ranks each.
  explicit ScriptedCluster(Options given, History history = {});

  /// Hands the coordinator a report. The answers to its orders wait until settle().
  void deliver(const Report& report, int node = head_node);
  void settle();

  // What a test makes happen. Each then lets the nodes answer their orders, except for the head node's writer.
  void report(const Report& report, int node = head_node);
  void pass(Duration time);
  void from(int rank, const FromRank& message);
  void from_all(const FromRank& message);
  /// Every rank's Worker joins, offers a micro-batch, and waits in restore().
  void join();
  /// Joins a run that has no checkpoint, and trains its first step.
  void begin_training();
  /// `samples` are those of the pass that each rank is then in.
  void reach(std::int64_t step, std::int64_t samples = 0);
  /// Answers the latest Take that the rank was sent.
  void take(int rank, std::optional<Problem> problem = {});
  /// All ranks reach the step of the latest Take, and take it.
  void take_all();
  void exits(int rank, policies::Ending ending);
  /// The head node's writer finishes its current job.
  void writer_done(from_writer::Done done = {});

  template <typename Message>
  [[nodiscard]] std::vector<Message> sent(int rank) const {
    return only<Message>(sent_.contains(rank) ? sent_.at(rank) : std::vector<ToRank>{});
  }
  template <typename Kind>
  [[nodiscard]] std::vector<Kind> recorded() const {
    return only<Kind>(journal);
  }
  template <typename Kind>
  [[nodiscard]] std::vector<Kind> ordered(int node = head_node) const {
    return only<Kind>(orders_.contains(node) ? orders_.at(node) : std::vector<Order>{});
  }
  [[nodiscard]] to_rank::Take last_take(int rank = 0) const { return sent<to_rank::Take>(rank).back(); }
  [[nodiscard]] std::size_t starts() const { return ordered<order::Start>().size(); }
  [[nodiscard]] std::uint64_t slot_bytes() const { return ordered<order::HoldSlots>().back().usage.total(); }

  // How the nodes behave.
  bool unkillable = false;
  bool journal_stalled = false;           ///< Records go unanswered.
  bool writes_slots_at_once = true;       ///< Otherwise a test answers each WriteData.
  std::map<int, std::int64_t> headroom;   ///< By node.
  std::vector<std::string> capabilities;  ///< Of the Workers.

  // What has happened.
  Options options;
  std::vector<Event> journal;
  Live live;
  std::optional<WriterJob> job;  ///< Of the head node's writer.
  std::string said;
  bool pool_alive = false;
  std::optional<int> exit_code;
  std::optional<Coordinator> coordinator;

 private:
  template <typename Kind, typename Variant>
  static std::vector<Kind> only(const std::vector<Variant>& all) {
    std::vector<Kind> found;
    for (const Variant& one : all) {
      if (std::holds_alternative<Kind>(one)) found.push_back(std::get<Kind>(one));
    }
    return found;
  }

  [[nodiscard]] int ranks() const { return assignments_.at(head_node).world_size; }
  [[nodiscard]] int node_of(int rank) const { return rank / assignments_.at(head_node).processes; }
  void tick();
  void carry_out(const std::vector<AddressedOrder>& orders);
  void carry_out(int node, const Order& order);
  void tell(int node, const order::Tell& order);
  [[nodiscard]] report::Ended end_pool(int node);

  Time now_ = Time{} + std::chrono::hours(1);
  Vitals vitals_;
  std::map<int, NodeAssignment> assignments_;
  std::map<int, std::vector<Order>> orders_;
  std::map<int, std::vector<ToRank>> sent_;
  std::deque<std::pair<int, Report>> answers_;
};

}  // namespace supervise::supervisor
