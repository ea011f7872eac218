// Finds the checkpoint that a trainer with no Worker should resume from. That is worked out from the disk, before and
// after each attempt, and from the saves that the hook has seen, if any (observed_saves.h):
//
//   1. The command and its configs suggest where to look (resume.h).
//   2. A search of those places (search.h) lists whatever is named like a checkpoint (names.h).
//   3. File times show which of those were written during one of this run's attempts (ownership.h). Only they count,
//      since the folder may also hold the checkpoints of other runs.
//   4. The newest that is not truncated or incomplete (integrity.h) is chosen (choose.h).
//
// An Inventory is the result of steps 2 to 4. restart.h then passes the choice to the trainer. It also hides
// checkpoints that the trainer would wrongly prefer (set_aside.h), and copies those that a restart from zero could
// overwrite (keep_copies.h).
#pragma once

#include <optional>
#include <vector>

#include "supervisor/agent/wrap/resume/choose.h"
#include "supervisor/agent/wrap/resume/observed_saves.h"
#include "supervisor/agent/wrap/wrapped_command.h"

namespace supervise::supervisor {

/// One look at a trainer's checkpoints: which there are, which are this run's, and which of those is the one to resume
/// from. It changes nothing on disk.
class Inventory {
 public:
  /// `to_resume` is as in Criteria, and `observed` is of the attempt that has just ended. Throws Error.
  Inventory(const Trainer& trainer, const Resume& resume, const LaunchRequest& request, std::int64_t ranks,
            bool to_resume = false, ObservedSaves observed = {});
  Inventory(const Inventory&) = delete;
  Inventory& operator=(const Inventory&) = delete;

  /// What the latest attempt wrote, if the request's record did not have that yet. It belongs in the journal.
  [[nodiscard]] const std::optional<Saves>& unrecorded() const { return unrecorded_; }
  /// The request's record, with that added.
  [[nodiscard]] const SaveRecord& record() const { return record_; }
  [[nodiscard]] const Criteria& criteria() const { return criteria_; }

  /// All that is in the places to resume from, best first.
  [[nodiscard]] const Found& found() const { return found_; }
  /// Those of them that this run wrote.
  [[nodiscard]] const std::vector<Candidate>& own() const { return own_; }
  /// All that it may have written, in any place. It is what must be protected.
  [[nodiscard]] std::vector<Candidate> own_anywhere() const;
  [[nodiscard]] const Choice& choice() const { return choice_; }
  [[nodiscard]] std::optional<OwnCheckpoint> newest() const;
  [[nodiscard]] bool is_rejected(const Candidate& candidate) const;

  /// For an attempt that begins now.
  [[nodiscard]] Baseline baseline() const;

 private:
  [[nodiscard]] std::optional<std::vector<SavedCheckpoint>> find_written() const;

  const LaunchRequest& request_;
  const ObservedSaves observed_;
  const FileTime began_ = file_time_now();
  SaveRecord record_;
  const Criteria criteria_;
  Found found_;
  std::optional<Saves> unrecorded_;
  std::vector<Candidate> own_;
  Choice choice_;
};

}  // namespace supervise::supervisor
