#include "policies/decision/remedies.h"

#include <algorithm>
#include <numeric>

namespace supervise::policies {
namespace {

constexpr std::int64_t one = 1;

std::int64_t divide_up(std::int64_t value, std::int64_t by) { return value / by + (value % by != 0 ? 1 : 0); }

bool trainer_keeps_global_batch(const Knobs& knobs) { return std::ranges::any_of(knobs, &Knob::keeps_global_batch); }

/// The divisor of `total` in [floor, value) that is the largest up to `wanted` or, failing that, the smallest.
std::optional<std::int64_t> nearest_divisor(std::int64_t total, std::int64_t value, std::int64_t wanted,
                                            std::int64_t floor) {
  std::optional<std::int64_t> below;
  std::optional<std::int64_t> above;
  for (std::int64_t small = 1; small < value && small <= total / small; ++small) {
    if (total % small != 0) continue;
    for (const auto divisor : {small, total / small}) {
      if (divisor < floor || divisor >= value) continue;
      if (divisor <= wanted) {
        below = std::max(below.value_or(divisor), divisor);
      } else {
        above = std::min(above.value_or(divisor), divisor);
      }
    }
  }
  return below ? below : above;
}

/// Gives unset knobs their first value.
void set_first_values(Knobs& knobs, Role role) {
  for (auto& knob : knobs) {
    if (knob.role == role && !knob.value && knob.first) knob.value = std::max(*knob.first, knob.floor);
  }
}

void divide(Knobs& knobs, Role role, std::int64_t factor) {
  for (auto& knob : knobs) {
    if (knob.role != role || !knob.value || *knob.value <= knob.floor) continue;
    knob.value = std::max(knob.floor, *knob.value == 1 ? 0 : divide_up(*knob.value, factor));
  }
}

std::int64_t scaled(std::int64_t value, std::int64_t by, std::int64_t over) {
  return static_cast<std::int64_t>(std::min(static_cast<long double>(value) * by / over, 0x1p62L));
}

/// Shrinks a factor of the global batch. Several knobs of one role, such as sentences and tokens, move in step.
void divide_and_compensate(Knobs& knobs, Role role, std::int64_t factor) {
  const auto accumulation = std::ranges::find(knobs, Role::accumulation, &Knob::role);
  if (accumulation == knobs.end() || trainer_keeps_global_batch(knobs)) return divide(knobs, role, factor);
  const auto can_move = [&](const Knob& knob) { return knob.role == role && knob.value > std::max(knob.floor, one); };
  const auto lead = std::ranges::find_if(knobs, can_move);
  if (lead == knobs.end()) return;

  const auto old = *lead->value;
  const auto total = scaled(old, std::max(accumulation->value.value_or(1), one), 1);
  // One accumulation compensates for all knobs of the role, so they must shrink by the same factor. They all stop when
  // any of them reaches a floor above 1.
  auto floor = lead->floor;
  for (const auto& knob : knobs) {
    if (knob.role == role && knob.value > 0 && knob.floor > 1)
      floor = std::max(floor, scaled(old, knob.floor, *knob.value));
  }
  const auto smaller = nearest_divisor(total, old, divide_up(old, factor), floor);
  if (!smaller) return;
  for (auto& knob : knobs) {
    if (can_move(knob)) knob.value = std::max({knob.floor, one, scaled(*knob.value, *smaller, old)});
    if (knob.role == Role::accumulation) knob.value = scaled(std::max(knob.value.value_or(1), one), old, *smaller);
  }
}

void lower_one_step(Knobs& knobs, Role role, std::int64_t factor) {
  if (role == Role::batch || role == Role::ranks) return divide_and_compensate(knobs, role, factor);
  if (role == Role::eval_batch || role == Role::cap || role == Role::loader_workers) return divide(knobs, role, factor);
  for (auto& knob : knobs) {
    if (knob.role != role) continue;
    if (is_switch(role)) knob.value = 1;
    if (role == Role::slots && knob.value > knob.floor) knob.value = knob.floor;
    if (role == Role::open_files && knob.first > knob.value) knob.value = knob.first;
  }
}

}  // namespace

bool is_switch(Role role) {
  return role == Role::local_eval || role == Role::gradient_checkpointing || role == Role::eval_offload ||
         role == Role::expandable_segments;
}

std::optional<Knobs> step(Knobs knobs, Role role, std::int64_t factor) {
  const Knobs before = knobs;
  set_first_values(knobs, role);
  if (knobs == before) lower_one_step(knobs, role, std::max<std::int64_t>(factor, 2));
  if (knobs == before) return std::nullopt;
  return knobs;
}

std::optional<Knobs> for_other_nodes(Knobs knobs, std::int64_t planned, std::int64_t nodes) {
  const auto accumulation = std::ranges::find(knobs, Role::accumulation, &Knob::role);
  const bool accumulates = accumulation != knobs.end();
  const auto micro_batches = scaled(accumulates ? std::max(accumulation->value.value_or(1), one) : 1, planned, 1);
  // What accumulation cannot share out among the nodes is taken from the batch.
  const auto divisor = accumulates ? nodes / std::gcd(micro_batches, nodes) : nodes / planned;
  if (!accumulates && nodes % planned != 0) return std::nullopt;
  if (divisor > 1 && std::ranges::count(knobs, Role::batch, &Knob::role) == 0) return std::nullopt;
  for (auto& knob : knobs) {
    if (knob.role != Role::batch || divisor == 1) continue;
    if (!knob.value || *knob.value % divisor != 0 || *knob.value / divisor < knob.floor) return std::nullopt;
    *knob.value /= divisor;
  }
  if (accumulates) accumulation->value = scaled(micro_batches, divisor, nodes);
  return knobs;
}

const Knob* find_knob(const Knobs& knobs, std::string_view name) {
  const auto found = std::ranges::find(knobs, name, &Knob::name);
  return found == knobs.end() ? nullptr : &*found;
}

bool needs_as_much(const Knob& knob, const Knob& other) {
  if (knob.role == Role::accumulation || knob.role == Role::open_files) return true;
  if (is_switch(knob.role)) return knob.value.value_or(0) <= other.value.value_or(0);
  return !knob.value || (other.value && *knob.value >= *other.value);
}

Knobs with_changes(Knobs knobs, const std::vector<Change>& changes) {
  for (const auto& change : changes) {
    const auto knob = std::ranges::find(knobs, change.knob, &Knob::name);
    if (knob != knobs.end()) knob->value = change.value;
  }
  return knobs;
}

std::vector<Change> changes_between(const Knobs& before, const Knobs& after) {
  std::vector<Change> changes;
  for (const auto& knob : after) {
    const Knob* const old = find_knob(before, knob.name);
    if (old != nullptr && old->value != knob.value) changes.push_back({knob.name, knob.value});
  }
  return changes;
}

}  // namespace supervise::policies
