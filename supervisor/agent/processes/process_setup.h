#pragma once

#include <sys/resource.h>
#include <termios.h>

#include <optional>
#include <vector>

namespace supervise::supervisor {

/// Makes this process fit to be a supervisor: the reaper of its orphans, with all the descriptors it may have, and
/// deaf to the signals that a broken pipe or a full disk would kill it with.
class ProcessSetup {
 public:
  ProcessSetup();

  /// The limit as it was, which the ranks get.
  [[nodiscard]] const rlimit& open_files() const { return open_files_; }
  /// Descriptors beyond the standard three that the shell gave us for the command, as for `<(...)`.
  [[nodiscard]] const std::vector<int>& inherited() const { return inherited_; }
  /// Those that the event loop should handle, beside SIGCHLD.
  [[nodiscard]] const std::vector<int>& signals() const { return signals_; }
  /// The signal that another process sent, given the one of signals() that arrived for it.
  static int as_sent(int signal);
  /// A rank that is killed inside a debugger leaves the terminal without echo.
  void restore_terminal() const;

 private:
  rlimit open_files_{};
  std::vector<int> inherited_;
  std::vector<int> signals_;
  std::optional<termios> terminal_;
};

}  // namespace supervise::supervisor
