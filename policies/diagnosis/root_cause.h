// Tells the root cause in one stream of output from its consequences, and from what the program survived.
#pragma once

#include <optional>
#include <vector>

#include "policies/diagnosis/evidence.h"
#include "policies/diagnosis/log_reader.h"

namespace supervise::policies {

struct RootCause {
  Clue clue;                 ///< The root cause.
  std::vector<Clue> others;  ///< The other clues that the program did not outlive, oldest first.
  Phase phase = Phase::unknown;
  std::string last_line = {};
  /// The program seems to have gone on from the clue, but nothing else would explain a failure.
  bool outlived = false;
  BatchSizes batch_sizes = {};
};

/// The phase of a failure, given `logged`, where the output stood when it struck, and `end`, where the output ended.
Phase phase_of(const RootCause& root_cause, const Position& logged, const Position& end);

/// The signal that ended a process, also when a shell has turned it into an exit code; or 0.
int signal_of(const Ending& ending);

/// Which process ended: one that the supervisor started, or a descendant of it.
enum class Process { started, descendant };

/// What an ending says by itself, given the output before it.
Clue clue_from(const Ending& ending, Process process, const LogReader& log);

/// Picks the heaviest clue that the program did not outlive, from the log's clues and those of the processes'
/// `endings`. Returns nothing if neither shows a failure.
std::optional<RootCause> find_root_cause(const LogReader& log, std::vector<Clue> endings);

}  // namespace supervise::policies
