#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "supervisor/coordinator/run.h"

namespace supervise::supervisor {

/// Runs jobs on the nodes' writer processes, one job at a time, and sees that each ends.
///
/// There is one way to commit, for one node as for many: each node that holds slots makes its data durable, and once
/// all have answered, the head node publishes the manifest. Every other job is the head node's alone. A writer that
/// dies or falls silent is replaced and given its task again, a few times; then the job fails.
class Writers {
 public:
  /// It is empty until the job has ended. Whoever has lost interest simply lets go of it.
  using Result = std::shared_ptr<const std::optional<from_writer::Done>>;

  explicit Writers(Run& run) : run_(run) {}

  /// `nodes_with_slots` is for a Commit. It is empty if the ranks have written their data themselves.
  Result push(WriterJob job, std::set<int> nodes_with_slots = {});
  [[nodiscard]] bool idle() const { return jobs_.empty(); }

  void on_wrote(int node, const report::Wrote& wrote);
  void on_died(int node, const report::WriterDied& died);
  void on_node_lost(int node);
  void on_tick();
  /// A supervisor was suspended, so the time since the last sign of life says nothing.
  void on_resumed();

 private:
  struct Job {
    WriterJob job;
    std::set<int> unwritten;  ///< The nodes whose data a commit still waits for.
    std::shared_ptr<std::optional<from_writer::Done>> result;
    std::optional<Problem> problem = {};  ///< From writing that data.
  };
  /// What one node's writer is doing for the current job.
  struct Task {
    WriterJob job;
    int tries = 0;
    std::int64_t number = 0;
    Time last_sign = {};
  };

  void start_job();
  void start_last_step();
  void assign(int node, Task task);
  [[nodiscard]] bool awaits(int node, std::int64_t number) const;
  void replace_writer(int node, const std::string& how);
  void end_task(int node, from_writer::Done done);

  Run& run_;
  std::deque<Job> jobs_;
  std::map<int, Task> tasks_;  ///< By node.
  std::int64_t last_number_ = 0;
};

}  // namespace supervise::supervisor
