#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor {

/// The lock on RUN_DIR/lock, for as long as this lives. That file also names the host that last held it. If the user
/// has a file of that name, it is locked all the same, and never written to.
class RunLock {
 public:
  /// Waits for an owner that is on its way out. `name` is the run directory as the user would type it.
  /// Throws Error if the run is in use, and std::system_error.
  RunLock(const std::filesystem::path& run_dir, const std::string& name);

  /// Whether a supervisor has written this folder's lock file. It must not be called by the owner, since closing the
  /// file would unlock it.
  static bool is_ours(const std::filesystem::path& run_dir);
  /// Whether a live process holds the lock. The owner must not call this either.
  static bool is_held(const std::filesystem::path& run_dir);

  /// False on a file system that has no locks.
  [[nodiscard]] bool is_effective() const { return is_effective_; }
  /// Tells this lock file from any other on the machine.
  [[nodiscard]] std::string identity() const;

 private:
  void acquire(const std::string& name, const std::string& last_host);
  void write_host() const;

  Descriptor file_;
  bool is_effective_ = true;
};

}  // namespace supervise::supervisor
