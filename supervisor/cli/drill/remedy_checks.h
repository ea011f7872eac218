// What a rehearsal observed, turned into findings about the samples, the learning rates and the weights.
#pragma once

#include <optional>
#include <string>

#include "supervisor/cli/drill/drift.h"
#include "supervisor/cli/drill/training_record.h"

namespace supervise::drill {

/// In rising order of concern.
enum class CheckResult {
  kept,
  unknown,   ///< It cannot be seen, or something harmless explains the difference.
  doubtful,  ///< It differs, and nothing that was seen says whether that is harmless.
  changed,
};

struct Check {
  CheckResult finding = CheckResult::unknown;
  std::string detail;

  /// Such as "kept (bit for bit)".
  [[nodiscard]] std::string text() const;
};

/// The same updates in three runs.
struct Records {
  TrainingRecord undisturbed;
  TrainingRecord resumed;  ///< After kills, with no remedy. What differs here already is not the remedy's doing.
  TrainingRecord remedied;
};

Check check_samples(const Records& records);
Check check_rates(const Records& records);

/// Whether training draws random numbers in every update, as dropout does. Another cut of the batch, or another number
/// of ranks, gives them to other samples, and the weights then differ as much as they would with other samples.
enum class Randomness { none, some, unknown };

Check check_weights(const std::optional<Drift>& drift, Randomness randomness);

/// For a trainer whose weights cannot be read: compares the decimal numbers in its last line of output.
Check check_last_line(const std::string& expected, const std::string& found, Randomness randomness);

}  // namespace supervise::drill
