// Why an attempt died. The enumerations may grow, so give a `switch` over them a default.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace supervise {

enum class Cause {
  device_memory,
  host_memory,
  killed,  ///< A SIGKILL with no evidence of why.
  native_crash,
  shared_memory,
  file_limit,
  hang,
  peer_lost,
  port_in_use,
  bad_checkpoint,
  diverged,
  preempted,
  hardware,
  program_error,
  disk_full,
};

enum class Phase { unknown, startup, train, eval, save };

/// What failed. The Cause says why.
enum class FailureKind {
  process,            ///< A process of the trainer died or hung.
  unsaved_exit,       ///< A linked trainer ended without an error, but also without calling Worker::finish().
  node_lost,          ///< A whole node stopped answering.
  supervisor_killed,  ///< The supervisor died together with the trainer, as when a container is killed.
};

/// The names used in JSON and in config files, such as "host-memory".
std::string_view to_string(Cause cause);
std::string_view to_string(Phase phase);
std::string_view to_string(FailureKind kind);
std::optional<Cause> parse_cause(std::string_view name);
std::optional<Phase> parse_phase(std::string_view name);
std::optional<FailureKind> parse_failure_kind(std::string_view name);

/// What is known of a memory failure, in bytes.
struct MemoryFacts {
  std::optional<std::uint64_t> used;       ///< The most that the pool (or the device) was seen to hold.
  std::optional<std::uint64_t> limit;      ///< What it was allowed.
  std::optional<std::uint64_t> requested;  ///< The allocation that was refused.
  std::uint64_t slots = 0;                 ///< The part of `used` that snapshot slots held.
  bool leak = false;                       ///< Use grew steadily over the attempt, rather than in a spike.
  bool in_gather = false;                  ///< It died collecting tensors from other ranks.
  bool fragmented = false;                 ///< The request would have fitted into what the allocator held unused.
  bool crowded = false;                    ///< It would have fitted, but for other processes on the device.
  bool one_sample = false;                 ///< The rank was refused the memory for a single sample.
};

struct Diagnosis {
  Cause cause = Cause::program_error;
  Phase phase = Phase::unknown;
  std::optional<int> rank;  ///< The rank that failed first. Those that only lost it as a peer are not to blame.
  std::optional<std::int64_t> step;
  std::optional<std::int64_t> epoch;
  int exit_code = 1;                  ///< As a shell would give it: 128 + the signal for a killed process.
  std::string summary;                ///< A few words, such as "out of host memory" or the exception's own line.
  std::vector<std::string> evidence;  ///< One short line each.
  std::string advice;
  std::string location;  ///< Where it crashed, if known. Two crashes with one location are the same crash.
  MemoryFacts memory;
  bool transient = false;   ///< An error from outside the program, such as a failed download, which may pass.
  std::optional<int> node;  ///< The node that is to blame. It is empty in a run on one node.
  FailureKind kind = FailureKind::process;
  /// For a program error with no message: how the failed process ended, as a shell would give it. That process may be
  /// a child of the one whose code is `exit_code`.
  std::optional<int> silent_exit_code;
  std::string batch = {};  ///< The samples that the rank was working on, and their shapes, if its Worker knew them.
};

/// Teaches diagnosis a message of the trainer's own. It takes precedence over the built-in ones.
struct Signature {
  std::string pattern;  ///< An RE2 expression, searched for in each line of output.
  Cause cause = Cause::program_error;
  std::optional<Phase> phase = {};
  std::string advice = {};
};

}  // namespace supervise
