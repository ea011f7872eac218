// `supervise explain`: diagnoses a saved log. The end of the log is read in full. Earlier blocks are only skimmed for
// failures, so that gigabytes take seconds.
#pragma once

#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "policies/diagnosis/evidence.h"
#include "policies/diagnosis/log_reader.h"
#include "policies/diagnosis/skimmer.h"
#include "supervise/diagnosis.h"

namespace supervise::policies {

/// Diagnoses a saved log of any size in constant memory.
class Explainer {
 public:
  /// Throws std::invalid_argument if a pattern does not compile.
  explicit Explainer(const std::vector<Signature>& extra = {}) : signatures_(extra) {}
  Explainer(const Explainer&) = delete;
  Explainer& operator=(const Explainer&) = delete;

  /// The next bytes of the log, cut anywhere.
  void feed(std::string_view bytes);
  /// Nothing if neither the log nor the ending shows a failure.
  std::optional<Diagnosis> finish(std::optional<Ending> ending);

 private:
  /// Reads an early block in full if it shows a new failure, and otherwise only its first and last lines.
  void skim(std::string_view block);

  Signatures signatures_;
  LogReader log_{signatures_};
  Skimmer skimmer_{signatures_};
  std::deque<std::string> unread_{1};  ///< The latest blocks, which are read in full if the log ends with them.
};

}  // namespace supervise::policies
