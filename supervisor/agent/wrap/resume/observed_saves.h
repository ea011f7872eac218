// What the hook saw the trainer save is better evidence than the names and times of files. It says which process wrote
// a file, at which step, and whether the file is enough to resume from.
#pragma once

#include <string>
#include <vector>

#include "supervisor/agent/wrap/resume/search.h"
#include "supervisor/protocol/observation.h"

namespace supervise::supervisor {

using ObservedSaves = std::vector<from_observer::Saved>;

/// The files that are known to hold a whole training state, and the folders that the trainer was seen to save in.
std::vector<std::string> observed_places(const ObservedSaves& saves, const std::vector<SavedCheckpoint>& own);

/// Adds the step and the contents to each checkpoint whose save was seen. Leaves out the files that some other process
/// has written into other folders meanwhile.
void apply_observed(const ObservedSaves& saves, std::vector<SavedCheckpoint>& written);

/// Whatever their names, puts files that hold a whole state ahead of those that hold only weights.
void rank_by_contents(std::vector<Candidate>& candidates);

}  // namespace supervise::supervisor
