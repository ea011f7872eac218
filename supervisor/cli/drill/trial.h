#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "supervise/options.h"
#include "supervisor/base/system.h"

namespace supervise::drill {

/// Thrown when the drill receives SIGINT or SIGTERM.
struct Interrupted {
  int signal = 0;
};

/// One of a drill's runs, under a supervisor that is a child of ours. Its output goes to a log beside its directory.
/// It forks, so the caller must have no other thread. Ctrl-C and SIGTERM are passed on, and then it throws Interrupted.
class Trial {
 public:
  /// `halt` is as for halt_at().
  Trial(std::vector<std::string> command, Options options, std::optional<std::int64_t> halt = std::nullopt);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial();

  [[nodiscard]] const std::filesystem::path& run_dir() const { return options_.run_dir; }
  [[nodiscard]] std::filesystem::path log() const { return run_dir().string() + ".log"; }
  /// Where linked ranks write the samples and rates of each update.
  [[nodiscard]] std::filesystem::path trace() const { return std::filesystem::absolute(run_dir().string() + ".trace"); }

  /// Waits for `time`, or until it ends. Returns whether it is still running.
  bool runs_after(supervisor::Duration time);
  /// Returns its exit code.
  int wait();

  /// Workers that start from now on save this step and wait there, so that no kill can come too late.
  void halt_at(std::optional<std::int64_t> step) const;
  /// Sends SIGKILL to the rank at index `which`, modulo their number. Returns false if there is none.
  bool kill_rank(std::size_t which);
  /// Sends SIGKILL to the supervisor, and runs the same command again, as a scheduler would.
  void kill_job();

 private:
  void start();
  [[nodiscard]] std::filesystem::path halt_file() const;

  std::vector<std::string> command_;
  Options options_;
  const supervisor::SignalsBlocked blocked_;  // runs_after() waits for signals with sigtimedwait().
  pid_t pid_ = 0;                             ///< The supervisor's, or 0 once it has been reaped.
  int exit_code_ = 0;
};

}  // namespace supervise::drill
