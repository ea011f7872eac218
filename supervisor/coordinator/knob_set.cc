#include "supervisor/coordinator/knob_set.h"

#include <algorithm>
#include <cmath>

#include "policies/decision/recipe.h"
#include "policies/decision/remedies.h"
#include "supervisor/base/units.h"
#include "supervisor/protocol/own_knobs.h"

namespace supervise::supervisor {
namespace {

constexpr int all_slots = 2;

std::optional<std::int64_t> adapted_value(const History& history, const std::string& name) {
  const auto found = history.adapted.find(name);
  return found == history.adapted.end() ? std::nullopt : found->second;
}

bool keeps_own_global_batch(const History& history) {
  return history.linked && std::ranges::any_of(history.linked->knobs, &Knob::keeps_global_batch);
}

/// Why fewer ranks can change results, or nothing if they cannot. Only a Worker can vouch for them: from outside, we
/// cannot see whether the trainer derives its accumulation, its learning rate or its schedule from their number.
std::optional<std::string> caveat_for_ranks(const History& history) {
  if (history.follows_ranks) return follows_ranks_caveat;
  if (!keeps_own_global_batch(history)) return policies::wrapped_ranks_caveat;
  const auto risky = std::ranges::find_if(
      history.linked->knobs, [](const Knob& knob) { return knob.role == Role::batch && knob.changes_results; });
  return risky == history.linked->knobs.end() ? std::nullopt : std::optional(risky->caveat);
}

Move::GlobalBatch global_batch_after_move(const History& history, bool knobs_can_keep_it) {
  using enum Move::GlobalBatch;
  if (history.follows_ranks) return follows_ranks;
  if (keeps_own_global_batch(history)) return kept_by_worker;
  if (knobs_can_keep_it) return kept_by_knobs;
  return history.newest && !history.linked ? not_yet_known : changes;
}

/// Says that another batch can change results. A reason that was given earlier stays.
void mark_batch(std::vector<Knob>& knobs, const char* why) {
  for (Knob& knob : knobs) {
    if (knob.role == Role::batch && !std::exchange(knob.changes_results, true)) knob.caveat = why;
  }
}

/// An unmodified trainer must end on the same bits after a stray kill. With a caveat, a knob is not tried on a guess.
void add_lesser_caveats(std::vector<Knob>& knobs) {
  for (Knob& knob : knobs) {
    if (knob.changes_results || !knob.caveat.empty()) continue;
    if (knob.role == Role::batch || knob.role == Role::loader_workers)
      knob.caveat = "dropout and augmentation then draw other numbers";
    if (knob.role == Role::eval_batch) knob.caveat = policies::eval_batch_caveat;
  }
}

std::vector<Knob> adapt(std::vector<Knob> knobs, const History& history) {
  for (Knob& knob : knobs) {
    const auto found = history.adapted.find(knob.name);
    if (found == history.adapted.end()) continue;
    // A Worker never goes above what the trainer asks for, which may since have become less.
    const bool capped = knob.keeps_global_batch && knob.value && found->second > knob.value;
    // A cap that waits for describe_cap() goes lower only if this attempt has called that again.
    if (knob.role == Role::cap && !knob.value && !knob.first) knob.floor = found->second.value_or(knob.floor);
    if (!capped) knob.value = found->second;
  }
  return knobs;
}

}  // namespace

std::vector<Knob> KnobSet::given() const {
  std::vector<Knob> knobs = sources_.command;
  if (sources_.ranks) knobs.push_back({.name = own_knob::ranks, .role = Role::ranks, .value = sources_.ranks});
  return knobs;
}

std::vector<Knob> KnobSet::seen(const History& history) const {
  Sources sources = sources_;
  if (history.has_description()) sources.command = history.described->knobs;
  std::vector<Knob> knobs = KnobSet(sources).given();
  if (std::ranges::any_of(history.baseline.updates, &Update::batch_norm))
    mark_batch(knobs, "the model has BatchNorm layers");
  for (Knob& knob : knobs) {
    const auto finding = history.findings.find(knob.name);
    if (finding == history.findings.end()) continue;
    knob.changes_results = true;
    knob.caveat = finding->second.caveat;
    if (finding->second.has_no_effect) knob.floor = knob.value.value_or(knob.floor);
  }
  return knobs;
}

std::vector<Knob> KnobSet::own(const History& history) const {
  std::vector<Knob> knobs = seen(history);
  // Fewer ranks are no remedy for sharded state, since each would then hold more of it.
  const bool resizable = can_resume_on_other_ranks(history) &&
                         (!history.linked || (history.linked->resizable && !history.linked->sharded));
  const auto caveat = caveat_for_ranks(history);
  for (Knob& knob : knobs) {
    if (knob.role != Role::ranks) continue;
    // The knob stays, since the global batch depends on it.
    if (knob.value && !resizable) knob.floor = *knob.value;
    if (caveat && !knob.changes_results) {
      knob.changes_results = true;
      knob.caveat = *caveat;
    }
  }
  if (history.linked) {
    std::vector<Knob> of_worker = history.linked->knobs;
    for (Knob& declared : of_worker) {
      // The user's floor still holds where the hook's knob takes the place of the command's.
      const auto own = std::ranges::find(knobs, declared.role, &Knob::role);
      if (history.linked->attached && own != knobs.end() && declared.value)
        declared.floor = std::clamp(own->floor, std::min(declared.floor, *declared.value), *declared.value);
      std::erase_if(knobs, [&](const Knob& knob) {
        return knob.name == declared.name || (knob.role == declared.role && knob.role != Role::cap) ||
               (knob.role == Role::accumulation && declared.keeps_global_batch);
      });
    }
    // The command's batch knob is left only where the adapter offers none, and no RecipeCheck follows it there.
    if (history.linked->attached && !sources_.vouches_for_batch)
      mark_batch(knobs,
                 "the adapter cannot cut this trainer's batches, so nothing checks that an update keeps its samples");
    knobs.insert(knobs.end(), of_worker.begin(), of_worker.end());
    if (history.linked->attached) add_lesser_caveats(knobs);
    knobs.push_back({.name = own_knob::slots, .role = Role::slots, .value = all_slots, .floor = 0});
  }
  if (sources_.may_expand_segments)
    knobs.push_back({.name = own_knob::expandable_segments, .role = Role::expandable_segments, .value = 0, .floor = 0});
  knobs.push_back({.name = own_knob::open_files,
                   .role = Role::open_files,
                   .value = sources_.open_files,
                   .first = sources_.max_open_files});
  return knobs;
}

std::vector<Knob> KnobSet::offered(const History& history) const { return adapt(own(history), history); }

std::vector<Knob> KnobSet::for_launch(const History& history) const {
  return for_nodes(history, history.nodes).value_or(for_planned_nodes(history));
}

std::optional<std::vector<Knob>> KnobSet::for_nodes(const History& history, int nodes) const {
  std::vector<Knob> knobs = for_planned_nodes(history);
  if (nodes == history.planned_nodes || keeps_own_global_batch(history) || history.follows_ranks) return knobs;
  return policies::for_other_nodes(knobs, history.planned_nodes, nodes);
}

Move KnobSet::judge_move(const History& history, int nodes) const {
  using enum Move::Effect;
  const std::vector<Knob> before = for_planned_nodes(history);
  const auto after = for_nodes(history, nodes);
  const auto caveat = caveat_for_ranks(history);
  const auto verdict = [&](Move::Effect effect, std::string why) {
    return Move{effect, std::move(why), global_batch_after_move(history, after.has_value()),
                caveat, before,         after.value_or(before)};
  };
  if (history.linked && history.fixed_nodes.value_or(nodes) != nodes)
    return verdict(cannot_resume, "the trainer's state can be loaded only by as many ranks as saved it, on " +
                                      counted(*history.fixed_nodes, "node"));
  if (nodes == history.planned_nodes) return verdict(keeps_recipe, "");
  if (!history.linked && !can_resume_on_other_ranks(history))
    return verdict(cannot_resume, "the trainer's checkpoints or its command need the same number of ranks");
  if (after) return verdict(caveat ? may_change_results : keeps_recipe, caveat.value_or(""));
  if (std::ranges::any_of(before, [](const Knob& knob) { return knob.role == Role::batch && knob.value; }))
    return verdict(changes_batch, "no batch and accumulation keep the global batch");
  return verdict(may_change_results, "no batch or accumulation knob can keep the global batch");
}

bool KnobSet::can_resume_on_other_ranks(const History& history) const {
  return sources_.allows_fewer_ranks && (!history.has_description() || history.described->allows_fewer_ranks);
}

std::vector<Knob> KnobSet::for_planned_nodes(const History& history) const {
  std::vector<Knob> knobs = seen(history);
  // A name that a Worker has declared means the Worker's knob.
  if (history.linked) {
    for (const Knob& declared : history.linked->knobs) {
      std::erase_if(knobs, [&](const Knob& knob) { return knob.name == declared.name; });
    }
  }
  return adapt(std::move(knobs), history);
}

Adapted KnobSet::after(const History& history, const std::vector<Change>& changes) const {
  Adapted adapted = history.adapted;
  const std::vector<Knob> own = this->own(history);
  for (const Change& change : changes) {
    adapted[change.knob] = change.value;
    const auto knob = std::ranges::find(own, change.knob, &Knob::name);
    if (knob == own.end() || knob->value == change.value) adapted.erase(change.knob);
  }
  return adapted;
}

std::optional<int> KnobSet::ranks(const History& history) const {
  const auto adapted = adapted_value(history, own_knob::ranks);
  return sources_.ranks && adapted ? static_cast<int>(*adapted) : sources_.ranks;
}

bool KnobSet::has_other_ranks(const History& history) const {
  return std::ranges::any_of(
      own(history), [&](const Knob& knob) { return knob.role == Role::ranks && history.adapted.contains(knob.name); });
}

std::optional<std::int64_t> KnobSet::planned_ranks(const History& history) const {
  if (history.follows_ranks) return std::nullopt;
  const std::vector<Knob> before = seen(history);
  const std::vector<Knob> now = for_launch(history);
  const auto value = [](const std::vector<Knob>& knobs, Role role) {
    const auto knob = std::ranges::find(knobs, role, &Knob::role);
    return static_cast<double>(knob == knobs.end() ? 1 : knob->value.value_or(1));
  };
  const double ranks_now = value(now, Role::ranks) * history.nodes;
  const double ranks_before = value(before, Role::ranks) * history.planned_nodes;
  if (ranks_now == ranks_before || std::ranges::count(now, Role::ranks, &Knob::role) == 0) return std::nullopt;
  // Before a Worker had linked, the command's own accumulation may have made up for some of them.
  const auto per_rank = [&](const auto& knobs) { return value(knobs, Role::batch) * value(knobs, Role::accumulation); };
  const double planned = ranks_before * per_rank(before) / per_rank(now);
  return std::llround(std::clamp(planned, std::min(ranks_now, ranks_before), std::max(ranks_now, ranks_before)));
}

bool KnobSet::has_changed_accumulation(const History& history) const {
  const std::vector<Knob> now = for_launch(history);
  const auto differs = [&](const Knob& then) {
    const Knob* const knob = policies::find_knob(now, then.name);
    return then.role == Role::accumulation && knob != nullptr && knob->value != then.value;
  };
  const auto differed = [&](const PastFailure& past) { return std::ranges::any_of(past.knobs, differs); };
  return std::ranges::any_of(seen(history), differs) || std::ranges::any_of(history.failures, differed);
}

int KnobSet::max_slots(const History& history) {
  return static_cast<int>(
      std::clamp<std::int64_t>(adapted_value(history, own_knob::slots).value_or(all_slots), 0, all_slots));
}

std::optional<std::int64_t> KnobSet::open_files(const History& history) {
  return adapted_value(history, own_knob::open_files);
}

bool KnobSet::expandable_segments(const History& history) {
  return adapted_value(history, own_knob::expandable_segments) == 1;
}

}  // namespace supervise::supervisor
