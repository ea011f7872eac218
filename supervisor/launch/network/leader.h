#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "supervisor/launch/network/agent.h"
#include "supervisor/launch/network/joint_writer.h"
#include "supervisor/launch/network/roster.h"
#include "supervisor/coordinator/run_loop.h"
#include "supervisor/agent/node.h"

namespace supervise::supervisor {

/// Makes all nodes look like one to the run loop: it hands each command to the nodes that it concerns, and adds their
/// reports up to events. Every wait ends when each node has answered or is lost.
class Leader final : public PoolCommands {
 public:
  Leader(Node& node, Roster& roster, NodeMap nodes, const std::string& run_dir);

  /// Takes over the node's events. Call it before the event loop goes on.
  void report_to(RunLoop& loop);

  void on_report(int node, Report report);
  void on_lost(const NodeLoss& loss);

 private:
  void prepare(const LaunchRequest& request) override { node_.prepare(request); }
  void start_pool(const PoolPlan& plan) override;
  void signal_pool(int signal) override { broadcast(order::Signal{signal}); }
  void dump_stacks() override { broadcast(order::DumpStacks{}); }
  void end_pool(Duration grace, const std::optional<LaunchRequest>& request) override;
  void recover_pool(std::int64_t attempt, int processes, const LaunchRequest& request) override;
  void sample_now() override;
  void send(int rank, const ToRank& message, const Files& files) override;
  void vet(std::vector<Staged> candidates) override;
  void submit(const WriterJob& job, const Files& files) override { writer_.submit(job, files); }
  void kill_writer() override;

  void on(int node, report::Started started);
  void on(int node, report::Ended ended);
  void on(int node, report::Vetted vetted);
  void on(int node, const report::Failed& failed);
  void on(int node, const report::Exited& exited);
  void on(int node, const report::Hello& hello);
  void on(int node, const report::Said& said);
  void on(int node, report::Sampled sampled);
  void on(int node, const report::Alive& alive);
  void on(int node, report::Signalled signalled);

  void dispatch(int node, const Order& order);
  void broadcast(const Order& order);
  void start_on(int node);
  void vet_next();
  void tick();
  [[nodiscard]] std::set<int> nodes_in_touch() const;

  /// What is gathered over one attempt. The vectors are by node.
  struct Round {
    PoolPlan plan;
    std::vector<Seat> seats;
    std::map<int, int> node_of_worker;
    Vitals vitals;
    std::set<int> at_prompt;
    std::vector<PoolSample> samples;
    std::set<int> samples_due;
    std::vector<Remains> remains;
    std::set<int> remains_due;
    std::optional<int> first_failed;
    std::optional<int> first_killed;
    bool ending = false;
  };

  Node& node_;
  Roster& roster_;
  const NodeMap nodes_;
  const std::string run_dir_;
  RunLoop* loop_ = nullptr;
  Agent own_agent_;
  const std::shared_ptr<const Dispatch> dispatch_;
  JointWriter writer_;
  std::set<int> lost_;
  std::map<int, Time> signalled_;  ///< When each node first was.
  Round round_;
  SlotUsage slot_usage_;
  std::deque<Staged> unvetted_;
  std::set<int> verdicts_due_;
  bool vetted_good_ = false;
};

}  // namespace supervise::supervisor
