#pragma once

#include <string>
#include <vector>

#include "policies/decision/recipe.h"
#include "supervise/policy.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

/// Gives each knob its adapted value, if it has one.
std::vector<Knob> with_adapted(std::vector<Knob> knobs, const Adapted& adapted);

/// What a run's remedies have done to its knobs, compared with the user's own values. It is a part of the History, so
/// it follows from the journal alone.
class RemedyRecord {
 public:
  /// Knobs are about to be changed. Both arguments are as they were in the attempt that has ended.
  void on_change(const std::vector<Knob>& knobs, const Adapted& adapted);
  /// The run has made progress with these values, so lifting them later does not take their effect back.
  void on_trained(const Adapted& adapted);
  /// These values are known from observation to keep the global batch, though their product is another.
  void on_corrected(const Adapted& adapted);
  [[nodiscard]] bool is_corrected(const Adapted& adapted) const;
  /// The remedies among `adapted` that can change results.
  [[nodiscard]] std::vector<policies::ResultChange> in_force(const Adapted& adapted) const;

  /// The knobs at the last change, with the user's own values.
  [[nodiscard]] const std::vector<Knob>& own_knobs() const { return own_; }
  /// The same knobs, with the adapted values.
  [[nodiscard]] std::vector<Knob> knobs_with(const Adapted& adapted) const;
  /// A line for each remedy that can change results, whether it is among `adapted` or was trained under earlier.
  [[nodiscard]] std::vector<std::string> result_changes(const Adapted& adapted) const;

 private:
  std::vector<Knob> own_;
  std::vector<std::string> trained_under_;
  std::optional<long double> corrected_product_;
};

}  // namespace supervise::supervisor
