// Whose checkpoint is it? One is this run's only if it was written while one of the run's attempts was alive. That is
// settled when the attempt ends and goes into the journal, with a digest by which the checkpoint is known from then on.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "supervisor/agent/wrap/resume/search.h"

namespace supervise::supervisor {

/// The time in which an attempt may have written.
struct Window {
  FileTime after = 0;
  std::optional<FileTime> until = {};  ///< The last sign of life, if its supervisor was killed.
  bool times_lost = false;             ///< The project has since been copied without its files' times.
};

/// Records what exists before an attempt, so that its own saves can be told from that later. `found` must have been
/// through mark_own(), and `began` is a time from before that search.
Baseline take_baseline(const Found& found, const SaveRecord& record, FileTime began);

/// For the record's latest attempt, which must have a baseline.
Window window_of(const SaveRecord& record, const std::filesystem::path& run_dir);
/// The same for a place of which no baseline was taken.
Window without_baseline(Window window, const SaveRecord& record);

/// The newest of the candidates that the record's latest attempt wrote.
std::vector<SavedCheckpoint> written_in(const Window& window, std::vector<Candidate> candidates,
                                        const SaveRecord& record);

/// Sets `saved` on the candidates that the journal has evidence for.
void mark_own(std::vector<Candidate>& candidates, const std::vector<SavedCheckpoint>& own);

/// Another run that was alive at that time, and whose directory lies beside ours in the working directory, as those of
/// a job array do.
std::optional<std::filesystem::path> other_run_alive_at(FileTime time, const std::filesystem::path& run_dir);

}  // namespace supervise::supervisor
