// What the supervisor saw of a failed attempt.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "supervise/diagnosis.h"

namespace supervise::policies {

/// Time since the attempt started.
using Elapsed = std::chrono::milliseconds;

/// How a process ended: by a signal if `signal` is not 0, else with `code`.
struct Ending {
  int code = 0;
  int signal = 0;

  [[nodiscard]] bool ok() const { return code == 0 && signal == 0; }
  [[nodiscard]] int shell_code() const { return signal != 0 ? 128 + signal : code; }
  bool operator==(const Ending&) const = default;
};

/// What a linked Worker last reported.
struct Heartbeat {
  Phase phase = Phase::startup;
  std::int64_t step = 0;
  std::optional<std::int64_t> epoch;
};

/// A process that the supervisor started, with its descendants. Without -n there is one, which may hold many ranks.
struct RankEvidence {
  int rank = 0;
  std::optional<Ending> ending;  ///< Empty if it was still alive when the supervisor ended the pool.
  Elapsed ended{};
  std::string output;      ///< The tail of its stdout and stderr, raw.
  std::string error_file;  ///< What it wrote to TORCHELASTIC_ERROR_FILE.
  std::optional<Heartbeat> heartbeat;
  std::uint64_t peak_memory = 0;
  int node = 0;  ///< The node that it ran on.
  /// Its Worker went away without finish(), though no process showed an error. Its ending is then given as code 1.
  bool left_unsaved = false;
};

/// A descendant of a rank that was seen to fail: a loader worker, or a rank that the trainer spawned itself.
struct DescendantDeath {
  int rank = 0;                  ///< The RankEvidence that it descends from.
  std::optional<int> own_rank;   ///< RANK or LOCAL_RANK in its own environment.
  std::optional<Ending> ending;  ///< Empty where the kernel does not tell.
  Elapsed ended{};
  std::uint64_t memory = 0;
};

struct MemorySample {
  Elapsed time{};
  std::uint64_t bytes = 0;
};

struct MemoryEvidence {
  std::vector<MemorySample> history;  ///< The whole pool over the whole attempt, thinned to a bounded number.
  std::optional<std::uint64_t> limit;
  std::uint64_t slots = 0;
  std::uint64_t cgroup_oom_kills = 0;  ///< How far our cgroup's count of OOM kills rose around the death.
  std::uint64_t system_oom_kills = 0;  ///< The same for the whole machine, which counts other people's processes too.
};

/// A failure that the supervisor established itself: it enforced --memory-limit, timed out a hang, or was told of a
/// NaN. Output may still show that a hang followed from something else.
struct Finding {
  Cause cause = Cause::program_error;
  std::optional<int> rank;
  std::string evidence;
};

struct Evidence {
  std::vector<RankEvidence> ranks;
  bool own_ranks = false;  ///< Started without -n, so rank numbers can only come from output and descendants.
  std::vector<DescendantDeath> descendants;
  MemoryEvidence memory;
  std::optional<Finding> finding;
  Elapsed silence{};  ///< How long a wrapped trainer had printed nothing, if it died with no last words.
  int nodes = 1;
};

}  // namespace supervise::policies
