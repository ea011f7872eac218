#pragma once

#include <map>
#include <optional>
#include <vector>

#include "checkpoint/io/descriptor.h"
#include "policies/diagnosis/evidence.h"
#include "supervisor/agent/probes/process_table.h"

namespace supervise::supervisor {

/// Follows the processes that ranks start, to learn how they end. Their parents reap them, so that comes from a zombie
/// that we happen to see, from an orphan that we reap, or, since Linux 6.15, from a pidfd.
class Descendants {
 public:
  explicit Descendants(std::map<pid_t, int> ranks) : ranks_(std::move(ranks)) {}

  /// Notes a process of the pool, after its parent, and returns the rank that it belongs to.
  int see(const ProcessInfo& process, std::uint64_t memory);
  void on_reaped(pid_t pid, policies::Ending ending, policies::Elapsed now);
  /// Notes the deaths of those that have ended since the last call, unless see() has just shown them alive.
  void check(policies::Elapsed now);

  /// The latest ones that were not clean exits.
  [[nodiscard]] const std::vector<policies::DescendantDeath>& deaths() const { return deaths_; }

 private:
  struct Followed {
    policies::DescendantDeath death;
    Descriptor handle;
    bool seen_alive = false;  ///< Since the last check.
  };

  [[nodiscard]] bool is_rank(pid_t pid) const { return ranks_.contains(pid); }
  void note(policies::DescendantDeath death);

  std::map<pid_t, int> ranks_;
  std::map<pid_t, Followed> followed_;
  std::vector<policies::DescendantDeath> deaths_;
};

}  // namespace supervise::supervisor
