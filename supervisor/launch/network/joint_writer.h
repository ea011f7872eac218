#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "supervisor/launch/network/remote_slot.h"

namespace supervise::supervisor {

/// The writers of all nodes, acting as one. To commit slots, each node's writer makes its own shares durable, and only
/// then does node 0's write the manifest. Every other job is node 0's alone.
class JointWriter {
 public:
  struct Handlers {
    std::function<void(const FromWriter&)> on_message;
    std::function<void(const std::string& how)> on_died;
  };

  JointWriter(const NodeMap& nodes, Dispatch dispatch, Handlers handlers);

  /// A job that is submitted again goes on from where it was.
  void submit(const WriterJob& job, const Files& slots);
  /// Kills the writers that have yet to answer, and returns their nodes.
  std::vector<int> kill();

  void on_wrote(int node, const report::Wrote& wrote);
  void on_died(int node, const report::WriterDied& died);
  void on_node_lost(int node);

 private:
  struct Commit {
    job::Commit job;
    std::map<int, std::vector<SlotHandle>> unwritten;
    std::optional<Problem> problem;
  };

  void give(int node, const WriterJob& job, std::vector<SlotHandle> slots = {});
  [[nodiscard]] bool awaits(int node, std::int64_t job) const;
  void on_shares_written(int node, const std::optional<Problem>& problem);
  void advance();

  const NodeMap& nodes_;
  Dispatch dispatch_;
  Handlers handlers_;
  std::int64_t last_job_ = 0;
  std::map<int, std::int64_t> busy_;  ///< The job of each node that has one.
  std::set<int> lost_;
  std::optional<Commit> commit_;
};

}  // namespace supervise::supervisor
