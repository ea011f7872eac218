// Which of a run's own checkpoints to resume from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/agent/wrap/resume/resume.h"
#include "supervisor/agent/wrap/resume/search.h"

namespace supervise::supervisor {

struct Choice {
  struct Flaw {
    Candidate checkpoint;
    std::string what;
  };

  std::optional<Candidate> checkpoint;  ///< The newest complete one.
  std::vector<Flaw> passed_over;        ///< Those that are newer.
  /// One that was written at the same time as `checkpoint`, by what seems to be another training. Either may be ours.
  std::optional<Candidate> ambiguous_with;
};

/// What a choice depends on, besides the checkpoints.
struct Criteria {
  const Trainer& trainer;
  const Resume& resume;
  const std::vector<std::filesystem::path>& rejected;
  std::int64_t ranks = 1;
  bool to_resume = false;  ///< The trainer will load the choice. Otherwise it only shows how far the run has got.
};

/// Those that this run wrote, best first. In a sweep, what lies in another run's folder is left out.
std::vector<Candidate> own_checkpoints(const std::vector<Candidate>& candidates, const Resume& resume);

/// `own` comes from own_checkpoints().
Choice choose(std::vector<Candidate> own, const Criteria& criteria);

/// Why a member of `own` cannot be resumed from, or nothing if it is complete.
std::optional<std::string> find_flaw(const Candidate& candidate, const std::vector<Candidate>& own,
                                     const Criteria& criteria);

/// A place for `from=` that has the one candidate's series in it, and not the other's.
std::string place_of(const Candidate& one, const Candidate& other);

/// The checkpoint's position, from 1, among those that were progress. One that is further on than all of them gets the
/// next position. Saving the same step or the same bytes again is no progress.
std::int64_t order_of(const Candidate& checkpoint, const std::vector<SavedCheckpoint>& progress, bool from_zero);

}  // namespace supervise::supervisor
