// The recipe is what a run trains on and how: the samples of each update, the learning rates and the number of updates.
// These functions tell which changes of knobs may depart from it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervise/policy.h"

namespace supervise::policies {

/// Why fewer ranks can change the results of a trainer that is seen only from outside.
constexpr const char* wrapped_ranks_caveat =
    "the trainer may derive its batch or its schedule from the number of ranks";

/// What a smaller batch in evaluation can change.
constexpr const char* eval_batch_caveat = "a metric that is a mean of batches may then differ";

/// A knob whose new value can change the results of a run.
struct ResultChange {
  std::string knob;
  std::string setting;  ///< In the trainer's own words, such as "--batch-size: 32 -> 16".
  std::string why;

  [[nodiscard]] std::string text() const { return setting + " (" + why + ")"; }
};

/// Those of the knobs in `after` that differ from `before` in a way that can change results.
std::vector<ResultChange> result_changes(const std::vector<Knob>& before, const std::vector<Knob>& after);

inline bool keeps_recipe(const std::vector<Knob>& before, const std::vector<Knob>& after) {
  return result_changes(before, after).empty();
}

/// What the trainer's user calls the knob.
inline const std::string& label_of(const Knob& knob) {
  static const std::string slots = "snapshots in memory";
  return knob.role == Role::slots ? slots : knob.label.empty() ? knob.name : knob.label;
}

/// Such as "--batch-size: 32 -> 16".
std::string describe_change(const Knob& before, const Knob& after);

bool is_factor_of_global_batch(Role role);
/// Batch x accumulation x ranks. Several knobs of one role, such as sentences and tokens, move in step, so the first
/// stands for all.
long double global_batch(const std::vector<Knob>& knobs);

/// One step on the knobs of one role.
struct FirstRemedy {
  Role role;
  std::vector<Knob> knobs;  ///< After the step.
  std::vector<ResultChange> risks;
};

/// The first step of each remedy that a dry run shows and a drill rehearses, as far as these knobs allow one.
std::vector<FirstRemedy> first_remedies(const std::vector<Knob>& knobs);

}  // namespace supervise::policies
