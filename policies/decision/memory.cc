// Each role, such as the batch or the loader workers, offers a series of steps to ever smaller values. The search is
// replayed from the first failure at each call, and returns the first step that no failure so far rules out. A failure
// rules out all knobs that need at least as much memory as its own did. There are four rounds:
//   1. Take each role that keeps the recipe in turn, and lower it for as long as that seems to help. A role that did
//      not help goes back to its old value.
//   2. Do the same with all roles, including those that can change results.
//   3. Take the steps that those rounds skipped, each from the user's own values.
//   4. Put every knob at its floor.
#include "policies/decision/memory.h"

#include <algorithm>
#include <utility>

#include "policies/decision/recipe.h"

namespace supervise::policies {
namespace {

/// How many steps of one role are tried with no sign that they help. An OOM kill does not tell how much memory was
/// missing, so a step can be in the right direction and still fail in just the same way.
constexpr int max_steps_without_evidence = 3;
/// A request that exceeds the limit by more than this factor is probably a tensor of the wrong shape, so it is not used
/// to size the batch.
constexpr std::uint64_t max_credible_factor = 16;

/// Fewer processes or slots, and the switches that keep the recipe, always free some memory. A smaller batch or cap
/// helps only if that is where the memory went.
bool always_helps(Role role) {
  return role == Role::loader_workers || role == Role::ranks || role == Role::slots ||
         (is_switch(role) && role != Role::local_eval);
}

/// A trainer that offers no knob for its evaluation most likely evaluates with its training batch, as YOLO does. A
/// Worker's micro-batch is known to serve training alone.
bool may_evaluate_with_training_batch(const Knobs& knobs) {
  return std::ranges::none_of(knobs, [](const Knob& knob) {
    return knob.role == Role::eval_batch || knob.role == Role::local_eval || knob.keeps_global_batch;
  });
}

/// The roles that can help with this failure, in the order in which to try them. The slots' size is read from `first`,
/// the first failure of the search, because a remedy may have dropped them since.
std::vector<Role> roles_to_try(const Diagnosis& diagnosis, const FailedConfig& first) {
  const MemoryFacts& memory = first.diagnosis.memory;
  const bool on_device = diagnosis.cause == Cause::device_memory;
  std::vector roles{Role::batch, Role::gradient_checkpointing, Role::cap};
  // It slows every step, which is too much for a death that may have had nothing to do with memory.
  if (!on_device && diagnosis.cause != Cause::host_memory) std::erase(roles, Role::gradient_checkpointing);
  if (diagnosis.phase == Phase::eval) {
    roles = diagnosis.memory.in_gather ? std::vector{Role::local_eval, Role::eval_batch, Role::cap}
                                       : std::vector{Role::eval_batch, Role::local_eval, Role::cap};
    if (!diagnosis.memory.in_gather && may_evaluate_with_training_batch(first.knobs)) roles.push_back(Role::batch);
    if (on_device) roles.insert(roles.begin(), Role::eval_offload);
  }
  if (diagnosis.memory.one_sample && memory.one_sample)
    std::erase_if(roles, [](Role role) { return role == Role::batch || role == Role::eval_batch; });
  if (on_device && (diagnosis.memory.fragmented || memory.fragmented))
    roles.insert(roles.begin(), Role::expandable_segments);
  if (on_device) return roles;

  const std::uint64_t needed = memory.used.value_or(memory.limit.value_or(0)) + memory.requested.value_or(0);
  if (memory.slots > 0 && memory.slots >= needed / 10) {
    roles.insert(diagnosis.cause == Cause::host_memory ? roles.begin() : roles.end(), Role::slots);
  }
  roles.insert(roles.end(), {Role::loader_workers, Role::ranks});
  return roles;
}

/// By how much a batch must at least shrink for the refused request to fit.
std::int64_t factor_from(const MemoryFacts& memory) {
  if (!memory.requested || memory.limit.value_or(0) == 0) return 2;
  const auto factor = *memory.requested / *memory.limit + 1;
  return factor > max_credible_factor ? 2 : static_cast<std::int64_t>(factor);
}

class Search {
 public:
  Search(const std::vector<FailedConfig>& failed, Restrictions restrictions)
      : failed_(failed),
        start_(failed.front()),
        restrictions_(std::move(restrictions)),
        roles_(roles_to_try(failed.back().diagnosis, start_)) {}

  /// Round 1. It leaves out what the evidence speaks against: a smaller eval batch does not shrink a gather, and a
  /// refused request was not made by the loader's workers.
  [[nodiscard]] std::optional<Remedy> next_that_keeps_recipe() const {
    Search cautious = *this;
    if (failed_.back().diagnosis.memory.in_gather)
      std::erase_if(cautious.roles_, [](Role role) { return !is_switch(role); });
    cautious.restrictions_.keep_recipe = true;
    std::erase(cautious.roles_, Role::ranks);
    if (start_.diagnosis.memory.requested) std::erase(cautious.roles_, Role::loader_workers);
    return cautious.next_by_role();
  }

  /// Round 2. A step is kept under the following roles only if it made the refused request smaller, or always helps.
  [[nodiscard]] std::optional<Remedy> next_by_role() const {
    Knobs kept = start_.knobs;
    for (const Role role : roles_) {
      auto requested = start_.diagnosis.memory.requested;
      int steps_without_evidence = 0;
      for (const auto& candidate : steps_for(kept, role)) {
        const FailedConfig* const failure = failure_that_rules_out(candidate);
        if (failure == nullptr) return remedy(candidate, role);
        const auto before = std::exchange(requested, failure->diagnosis.memory.requested);
        if (always_helps(role) || (requested && requested < before)) {
          kept = candidate;
        } else if ((requested && requested == before) || ++steps_without_evidence == max_steps_without_evidence) {
          break;
        }
      }
    }
    return std::nullopt;
  }

  /// Round 3.
  [[nodiscard]] std::optional<Remedy> next_skipped_step() const {
    // Dropping the slots only makes snapshots slower, so they stay dropped while the other roles are tried.
    const Knobs from =
        roles_.front() == Role::slots ? restrictions_.lower_to_floor(start_.knobs, Role::slots) : start_.knobs;
    for (const Role role : roles_) {
      for (const auto& candidate : steps_for(from, role)) {
        if (failure_that_rules_out(candidate) == nullptr) return remedy(candidate, role);
      }
    }
    return std::nullopt;
  }

  /// Round 4.
  [[nodiscard]] std::optional<Remedy> all_at_once() const {
    Knobs knobs = start_.knobs;
    for (const Role role : roles_) knobs = restrictions_.lower_to_floor(std::move(knobs), role);
    if (failure_that_rules_out(knobs) != nullptr) return std::nullopt;
    return Remedy{std::move(knobs), "every remedy at once", true};
  }

 private:
  static Remedy remedy(const Knobs& knobs, Role role) { return {knobs, describe_remedy(role), role == Role::ranks}; }

  [[nodiscard]] std::vector<Knobs> steps_for(const Knobs& from, Role role) const {
    std::vector<Knobs> found;
    const bool is_batch = role == Role::batch || role == Role::eval_batch;
    for (auto next = step(from, role, is_batch ? factor_from(start_.diagnosis.memory) : 2); next;
         next = step(*next, role)) {
      found.push_back(*next);
    }
    // Each step costs a restart, and fewer ranks may still have to be tried. So the workers get only two steps: half of
    // them, and then as few as possible.
    if (role == Role::loader_workers && found.size() > 2) found.erase(found.begin() + 1, found.end() - 1);
    std::erase_if(found, [&](const Knobs& candidate) { return !restrictions_.allow(from, candidate); });
    return found;
  }

  /// The first failure that shows that these knobs would fail too.
  [[nodiscard]] const FailedConfig* failure_that_rules_out(const Knobs& knobs) const {
    const auto found = std::ranges::find_if(
        failed_, [&](const FailedConfig& failure) { return std::ranges::equal(knobs, failure.knobs, needs_as_much); });
    return found == failed_.end() ? nullptr : &*found;
  }

  const std::vector<FailedConfig>& failed_;
  const FailedConfig& start_;
  Restrictions restrictions_;
  std::vector<Role> roles_;
};

}  // namespace

bool Restrictions::allow(const Knobs& from, const Knobs& to) const {
  const auto breaks = [&](const Regression& regression) {
    return regression.recurs_with(to) && !regression.recurs_with(from);
  };
  return (!keep_recipe || keeps_recipe(from, to)) && std::ranges::none_of(regressions, breaks);
}

Knobs Restrictions::lower_to_floor(Knobs knobs, Role role) const {
  for (auto next = step(knobs, role); next && allow(knobs, *next); next = step(knobs, role)) knobs = *next;
  return knobs;
}

std::string describe_remedy(Role role) {
  switch (role) {
    case Role::batch:
      return "a smaller batch";
    case Role::eval_batch:
      return "a smaller eval batch";
    case Role::local_eval:
      return "evaluation that gathers less";
    case Role::loader_workers:
      return "fewer loader workers";
    case Role::ranks:
      return "fewer ranks";
    case Role::slots:
      return "to keep no snapshots in memory";
    case Role::gradient_checkpointing:
      return "gradient checkpointing";
    case Role::eval_offload:
      return "to move evaluation's outputs off the GPU";
    case Role::expandable_segments:
      return "expandable segments, since the GPU's memory is fragmented";
    default:
      return "a cap on the work for one sample";
  }
}

std::optional<Remedy> next_memory_remedy(const std::vector<FailedConfig>& failed, const Restrictions& restrictions,
                                         bool last_chance) {
  const Search search(failed, restrictions);
  if (!last_chance) {
    if (auto remedy = search.next_that_keeps_recipe()) return remedy;
    if (auto remedy = search.next_by_role()) return remedy;
    if (auto remedy = search.next_skipped_step()) return remedy;
  }
  return search.all_at_once();
}

}  // namespace supervise::policies
