// Slurm's library changes with each release, so we talk to the controller through its command.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/io/descriptor.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// What scontrol printed.
struct Answer {
  bool ok = false;
  std::string text;
  bool ran = true;  ///< False if scontrol could not even be started.

  /// The value of the first `key=value`, or "".
  [[nodiscard]] std::string field(std::string_view key) const;
  /// Until a shown job's time limit: Duration::max() if it has none, and empty if the answer does not say.
  [[nodiscard]] std::optional<Duration> time_left() const;
  /// Whether a shown job has been chosen for preemption, so that only its GraceTime is left.
  [[nodiscard]] bool is_preempted() const;
  /// Whether it shows some other job, or none: one that a task of an array has submitted inherits that task's name.
  [[nodiscard]] bool misses_job(std::int64_t id) const;
};

/// One call of scontrol.
class Scontrol {
 public:
  static constexpr Duration patience = std::chrono::seconds(10);

  /// Starts it. The caller reaps it. Throws if it cannot be run.
  explicit Scontrol(const std::vector<std::string>& arguments);

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool overdue() const { return Clock::now() > deadline_; }
  [[nodiscard]] std::string output() const;

 private:
  Descriptor output_;
  pid_t pid_ = 0;
  Time deadline_ = Clock::now() + patience;
};

/// Calls scontrol and waits for it, so it is only for when no event loop runs. A failure is told in the answer.
Answer ask_slurm(const std::vector<std::string>& arguments);

}  // namespace supervise::supervisor
