// No process of a run outlives its supervisor, even one that was killed.
#pragma once

#include <sys/types.h>

#include <string>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor {

/// Every process that a supervisor starts has this variable: the run directory's identity, then the supervisor's own.
constexpr const char* marker_variable = "SUPERVISE_POOL";

/// A supervisor that was killed may have left processes that still write to the run. This kills those whose marker
/// begins with `prefix`, and waits until they are dead. Throws Error if one will not die.
void clear_leftovers(const std::string& prefix);

/// A small forked process that waits for the supervisor to die, and then kills what it left. The kernel's own
/// parent-death signal reaches only children, not their loader workers.
class OrphanKiller {
 public:
  /// Call it before any thread is started.
  explicit OrphanKiller(const std::string& marker);
  OrphanKiller(const OrphanKiller&) = delete;
  OrphanKiller& operator=(const OrphanKiller&) = delete;
  ~OrphanKiller();

  /// A session also finds the processes that have cleared their environment.
  void guard_session(pid_t session) const;
  /// The pool is gone, and its ids may be used again.
  void forget_sessions() const { guard_session(0); }

 private:
  Descriptor pipe_;
  pid_t pid_ = 0;
};

}  // namespace supervise::supervisor
