// The machine's processes, as /proc shows them.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "policies/diagnosis/evidence.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {

struct ProcessInfo {
  pid_t pid = 0;
  pid_t parent = 0;
  pid_t session = 0;
  char state = '?';
  std::string name;
  int threads = 0;
  std::uint64_t cpu_ticks = 0;
  std::uint64_t started = 0;  ///< In ticks since boot.
  int wait_status = 0;        ///< Of a zombie.

  /// The first thread shows as a zombie while the others still run, or still hold the memory.
  [[nodiscard]] bool dead() const { return (state == 'Z' || state == 'X') && threads <= 1; }
};

std::vector<pid_t> list_processes();
/// Nothing if the process is gone.
std::optional<ProcessInfo> inspect(pid_t pid);
/// A file of /proc/PID/, or nothing if it cannot be read.
std::optional<std::string> read_proc(pid_t pid, std::string_view file);
/// The present time, on the clock of ProcessInfo::started.
std::uint64_t ticks_since_boot();

/// From the environment that the process was started with.
std::optional<std::string> variable_of(pid_t pid, std::string_view name);

/// Whether one process's standard output is the other's standard input.
bool is_piped(pid_t from, pid_t to);

policies::Ending decode_wait_status(int status);

/// Finds the processes of a pool. We are their subreaper, so all descend from us, and each rank starts a session, so
/// none is in ours. That leaves out the writer, the orphan killer and any child that we inherited from a shell.
class PoolScanner {
 public:
  /// `since` is when the pool's first process started. `set_aside` picks sessions of ours that are not the pool's.
  explicit PoolScanner(std::uint64_t since, std::function<bool(pid_t session)> set_aside = {})
      : since_(since), set_aside_(std::move(set_aside)) {}

  /// Zombies included, and each parent before its children.
  std::vector<ProcessInfo> scan();
  /// The same for frequent looks. Rather than list the machine's processes, it mostly tries the ids given out lately.
  std::vector<ProcessInfo> update();

 private:
  std::vector<ProcessInfo> members_among(const std::vector<pid_t>& pids, std::unordered_set<pid_t> strangers);

  std::uint64_t since_;
  std::function<bool(pid_t)> set_aside_;
  std::vector<pid_t> members_;
  std::array<pid_t, 2> newest_ids_{};  // At the last two looks.
  Time listed_;
  std::unordered_set<pid_t> strangers_;  // Spares reading every process of a busy machine each time.
};

}  // namespace supervise::supervisor
