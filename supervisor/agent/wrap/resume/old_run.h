// Run directories from before the journal recorded a wrapped trainer's checkpoints.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "supervisor/agent/wrap/resume/search.h"

namespace supervise::supervisor {

/// Those of the candidates that such a run wrote. It listed the others in wrap/passed-over, with a line
/// "earlier|rejected NANOSECONDS PATH" for each. Nothing if there is no such file. Throws Error.
std::optional<std::vector<SavedCheckpoint>> adopt_from_old_run(const std::filesystem::path& run_dir,
                                                               std::vector<Candidate> candidates, SaveRecord record);

}  // namespace supervise::supervisor
