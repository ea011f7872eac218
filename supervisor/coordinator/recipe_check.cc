#include "supervisor/coordinator/recipe_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "policies/decision/recipe.h"
#include "policies/decision/remedies.h"

namespace supervise::supervisor {
namespace {

constexpr int updates_to_compare = 3;  // As many as the hook measures.
// Knobs move by factors of 1.5 and more. Batches that are made up by tokens vary by less.
constexpr double size_tolerance = 1.25;
constexpr double rate_tolerance = 1e-6;

bool is_about(double ratio, double wanted) { return std::max(ratio / wanted, wanted / ratio) < size_tolerance; }

double over(std::int64_t now, std::int64_t before) { return static_cast<double>(now) / static_cast<double>(before); }

bool has_sizes(const Update& update) {
  const auto is_sound = [](const auto& sizes) { return sizes.size() == 2 && std::ranges::min(sizes) > 0; };
  return update.passes > 0 && update.ranks > 0 && is_sound(update.total) && is_sound(update.largest);
}

/// The median of the whole ones, since an epoch's last may be short. Of two in the middle it is the larger.
Update typical(std::vector<Update> updates) {
  if (std::ranges::any_of(updates, &Update::whole))
    std::erase_if(updates, [](const Update& one) { return !one.whole; });
  std::ranges::sort(updates, {}, [](const Update& one) { return has_sizes(one) ? one.total[0] : 0; });
  return updates[updates.size() / 2];
}

}  // namespace

RecipeCheck::RecipeCheck(const History& history, std::vector<Knob> knobs)
    : before_(history.baseline), knobs_(std::move(knobs)), was_corrected_(history.correction_on_trial) {
  bool has_changed = false;
  for (const Knob& knob : knobs_) {
    const Knob* const old = policies::find_knob(before_.knobs, knob.name);
    if (old == nullptr || old->value == knob.value || !policies::is_factor_of_global_batch(knob.role)) continue;
    // The user has been told that this one changes the recipe.
    if (history.findings.contains(knob.name)) return;
    has_changed = true;
  }
  pending_ = has_changed && (was_corrected_ || policies::global_batch(before_.knobs) == policies::global_batch(knobs_));
}

const Update* RecipeCheck::earlier(std::int64_t step) const {
  const auto found =
      std::ranges::find_if(before_.updates, [&](const Update& each) { return each.whole && each.step == step; });
  return found == before_.updates.end() ? nullptr : &*found;
}

double RecipeCheck::knob_ratio(Role role) const {
  const auto knob = std::ranges::find(knobs_, role, &Knob::role);
  const Knob* const old = knob == knobs_.end() ? nullptr : policies::find_knob(before_.knobs, knob->name);
  return old == nullptr ? 1 : over(knob->value.value_or(1), old->value.value_or(1));
}

std::optional<RecipeCheck::Ratios> RecipeCheck::compare(const Update& update) const {
  if (before_.updates.empty() || !has_sizes(update)) return std::nullopt;
  const Update* const same = earlier(update.step);
  const Update old = same != nullptr ? *same : typical(before_.updates);
  if (!has_sizes(old)) return std::nullopt;

  // Some models take time as their first axis, and the samples as their second.
  const auto shrinks = [&](std::size_t axis) { return over(update.largest[axis], old.largest[axis]); };
  const double batch = knob_ratio(Role::batch);
  const std::size_t axis = batch != 1 && is_about(shrinks(0), 1) && is_about(shrinks(1), batch) ? 1 : 0;
  // If no update was finished before, the passes are taken to have followed the accumulation, as far as they can.
  const double passes_before = std::max(1.0, static_cast<double>(update.passes) / knob_ratio(Role::accumulation));
  const double samples = old.whole ? over(update.total[axis], old.total[axis])
                                   : shrinks(axis) * static_cast<double>(update.passes) / passes_before;
  return Ratios{samples * over(update.ranks, old.ranks), shrinks(axis), same != nullptr};
}

std::optional<Reconfiguration> RecipeCheck::on_update(const Update& update) {
  if (!pending_ || !update.whole) return std::nullopt;
  const auto ratios = compare(update);
  const bool differs = ratios && !is_about(ratios->samples, 1);
  if (differs && (ratios->is_certain || last_differed_)) return correct(*ratios);
  last_differed_ = differs;

  const Update* const same = earlier(update.step);
  if (same != nullptr && same->rate && update.rate &&
      std::abs(*update.rate - *same->rate) > rate_tolerance * std::abs(*same->rate)) {
    return undo(
        fmt::format("the learning rate of update {} was {:.6g} and not {:.6g}", update.step, *update.rate, *same->rate),
        false);
  }
  pending_ = ++seen_ < updates_to_compare;
  return std::nullopt;
}

Reconfiguration RecipeCheck::correct(const Ratios& ratios) const {
  const std::string why = fmt::format("an update had {:.3g} times as many samples as before", ratios.samples);
  const double batch = knob_ratio(Role::batch);
  if (batch < 1 && is_about(ratios.micro_batch, 1)) return undo("the batch that the model gets did not change", true);
  // If the model's batch is what was asked for, the number of passes is wrong. Otherwise the batch is.
  const Role role = is_about(ratios.micro_batch, batch) ? Role::accumulation : Role::batch;
  std::vector<Change> changes;
  for (const Knob& knob : knobs_) {
    if (knob.role != role || !knob.value) continue;
    const double wanted = static_cast<double>(*knob.value) / ratios.samples;
    if (std::abs(wanted - std::round(wanted)) > 0.01 || wanted < static_cast<double>(knob.floor))
      return undo(why, false);
    changes.push_back({knob.name, std::llround(wanted)});
  }
  const bool is_as_before = std::ranges::all_of(policies::with_changes(knobs_, changes), [&](const Knob& knob) {
    const Knob* const old = policies::find_knob(before_.knobs, knob.name);
    return !policies::is_factor_of_global_batch(knob.role) || (old != nullptr && old->value == knob.value);
  });
  if (was_corrected_ || changes.empty() || is_as_before) return undo(why, false);
  return {.changes = changes, .reason = why + ", so the remedy is corrected", .is_correction = true};
}

Reconfiguration RecipeCheck::undo(const std::string& why, bool has_no_effect) const {
  Reconfiguration undoing{.reason = why + ", so the remedy is undone"};
  const bool cut_ranks = knob_ratio(Role::ranks) != 1;
  for (const Knob& knob : knobs_) {
    const Knob* const old = policies::find_knob(before_.knobs, knob.name);
    if (old == nullptr || !policies::is_factor_of_global_batch(knob.role)) continue;
    if (old->value != knob.value) undoing.changes.push_back({knob.name, old->value});
    // The accumulation only made up for the knob that the remedy was about.
    if (knob.role == (cut_ranks && !has_no_effect ? Role::ranks : Role::batch))
      undoing.findings[knob.name] = {"when it was tried, " + why, has_no_effect};
  }
  return undoing;
}

}  // namespace supervise::supervisor
