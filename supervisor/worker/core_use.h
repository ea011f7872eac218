#pragma once

#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// Estimates how much of the node's processor time the ranks use, taking each for as busy as this one.
class CoreUse {
 public:
  struct Reading {
    double busy = 0;   ///< The share of the cores, from 0 to 1.
    double spare = 0;  ///< In cores.
  };

  /// `ranks` is over all nodes.
  explicit CoreUse(int ranks);

  /// The ranks on this node.
  [[nodiscard]] int peers() const { return peers_; }
  /// Since the last restart().
  [[nodiscard]] Reading read() const;
  void restart();
  /// Leaves out processor time that was not training's.
  void discount(Duration work) { work_at_start_ += work; }

 private:
  int peers_;
  Time start_;
  Duration work_at_start_{};
};

/// The processor time of the calling thread.
Duration work_of_this_thread();

}  // namespace supervise::supervisor
