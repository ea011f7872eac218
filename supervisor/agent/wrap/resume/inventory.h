#pragma once

#include <optional>
#include <vector>

#include "supervisor/agent/wrap/resume/choose.h"
#include "supervisor/agent/wrap/wrapped_command.h"

namespace supervise::supervisor {

/// One look at a trainer's checkpoints: which there are, which are this run's, and which of those is the one to resume
/// from. It changes nothing on disk.
class Inventory {
 public:
  /// Throws Error.
  Inventory(const Trainer& trainer, const Resume& resume, const LaunchRequest& request, std::int64_t ranks);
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
  const FileTime began_ = file_time_now();
  SaveRecord record_;
  const Criteria criteria_;
  Found found_;
  std::optional<Saves> unrecorded_;
  std::vector<Candidate> own_;
  Choice choice_;
};

}  // namespace supervise::supervisor
