#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/coordinator/run.h"
#include "supervisor/protocol/reports.h"
#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

/// Compares an observed trainer's first updates under a remedy with those before it.
///
/// A remedy halves the batch and doubles the accumulation, trusting those options' names. But a script may divide its
/// batch by its accumulation, share its accumulation out among the ranks, or step its scheduler once for each of them.
/// If an update has more or fewer samples than before, one correction of the knobs is tried. If that does not mend it,
/// or the learning rate has moved, the remedy is undone, and its knobs count as changing results from then on.
class RecipeCheck {
 public:
  /// `knobs` have this attempt's values.
  RecipeCheck(const History& history, std::vector<Knob> knobs);

  /// Whether the knobs are meant to keep the recipe, and that has yet to be seen.
  [[nodiscard]] bool is_pending() const { return pending_; }
  /// Returns how to start again, if the update shows that the recipe was not kept.
  std::optional<Reconfiguration> on_update(const Update& update);

 private:
  /// An update's figures over those before the remedy.
  struct Ratios {
    double samples = 1;
    double micro_batch = 1;
    bool is_certain = false;  ///< It was compared with the very same update.
  };

  [[nodiscard]] const Update* earlier(std::int64_t step) const;
  [[nodiscard]] std::optional<Ratios> compare(const Update& update) const;
  [[nodiscard]] double knob_ratio(Role role) const;
  [[nodiscard]] Reconfiguration correct(const Ratios& ratios) const;
  [[nodiscard]] Reconfiguration undo(const std::string& why, bool has_no_effect) const;

  const History::Baseline before_;
  const std::vector<Knob> knobs_;
  const bool was_corrected_;
  bool pending_ = false;
  int seen_ = 0;
  bool last_differed_ = false;
};

}  // namespace supervise::supervisor
