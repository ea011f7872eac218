#pragma once

#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// Returns how many of the job's `ranks` run on this node: LOCAL_WORLD_SIZE, or all of them if that is not set.
int local_ranks(int ranks);

/// Estimates how busy the ranks keep this node's cores, assuming that each uses as much CPU time as this one.
/// The supervisor commits less often on a busy node, where the writer would take its CPU time from training.
class CoreUse {
 public:
  /// `ranks` counts the ranks on all nodes.
  explicit CoreUse(int ranks) : local_ranks_(local_ranks(ranks)) { restart(); }

  /// Returns the fraction of the cores, from 0 to 1, that has been in use since the last restart().
  [[nodiscard]] double busy() const;
  void restart();

 private:
  int local_ranks_;
  Time start_;
  Duration cpu_time_at_start_{};
};

}  // namespace supervise::supervisor
