// A rehearsal runs the job once more, kills it, and restarts it under one remedy, as a real lack of memory would.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "supervise/options.h"
#include "supervisor/cli/drill/remedy_checks.h"
#include "supervisor/cli/drill/trial_result.h"

namespace supervise::drill {

struct Remedy {
  std::string name;  ///< The role of its knob, such as "eval-batch".
  std::vector<Change> changes;
  std::string description;  ///< Such as "--batch-size: 32 -> 16, --accumulate: 1 -> 2".
  std::string caveat;       ///< Why it can change results. Empty if a run would say that it keeps them.
};

/// The first step that the policy could take on each kind of the trainer's knobs, and that the options allow.
std::vector<Remedy> remedies_for(const std::vector<Knob>& knobs, const Options& options);

struct Rehearsal {
  Remedy remedy;
  CheckResult worst = CheckResult::unknown;
  Lines lines;  ///< What was found.
  bool finished = true;
};

/// What a rehearsal needs of a wrapped trainer's last checkpoint, which the next run writes over.
struct SavedOutput {
  /// Copies the safetensors files, and any file of random generators, into `copy`.
  SavedOutput(const std::filesystem::path& checkpoint, std::filesystem::path copy);

  std::filesystem::path folder;
  TrainingRecord record;
};

/// The two runs without a remedy that the drill has made already.
struct ReferenceRuns {
  TrialResult undisturbed;
  TrialResult resumed;
  bool exact = false;  ///< Both end on the same weights, so the remedy causes any difference.
  std::set<std::string>
      nondeterministic;            ///< The labels of values that differ between undisturbed runs, such as a clock.
  std::vector<SavedOutput> saved;  ///< For a wrapped trainer, one for each of the two.
};

/// `options.run_dir` is a new folder for this run.
Rehearsal rehearse(const std::vector<std::string>& command, Options options, const ReferenceRuns& reference,
                   const Remedy& remedy);

}  // namespace supervise::drill
