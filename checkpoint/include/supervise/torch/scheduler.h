// Part of supervise/torch.h: the counters of LibTorch's learning-rate schedulers, which have no accessors and cannot
// be serialised. The rates themselves belong to the optimizer's state.
#pragma once

#include <torch/optim/schedulers/lr_scheduler.h>
#if __has_include(<torch/optim/schedulers/reduce_on_plateau_scheduler.h>)
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#define SUPERVISE_TORCH_HAS_PLATEAU_SCHEDULER
#endif

#include "supervise/state.h"

namespace supervise {
namespace detail {

inline State scheduler_state(std::function<void(StateWriter&)> save, std::function<void(StateReader&)> load) {
  return {std::move(save), std::move(load), {.may_hold_data_position = false, .holds_scheduler = true}};
}

/// A derived class may point to a protected member, and the pointer then serves for any scheduler.
struct StepCount : torch::optim::LRScheduler {
  static auto& of(torch::optim::LRScheduler& scheduler) { return scheduler.*(&StepCount::step_count_); }
};

}  // namespace detail

/// StepLR, or an LRScheduler of your own whose rates follow from its step count and the optimizer's current rates.
/// Track the optimizer too, and call the scheduler's step() before the Worker's.
inline State torch_state(torch::optim::LRScheduler& scheduler) {
  auto& count = detail::StepCount::of(scheduler);
  return detail::scheduler_state(
      [&count](StateWriter& out) { out.integer("step_count", count, Scope::resizable); },
      [&count](StateReader& in) { count = static_cast<unsigned>(in.integer("step_count")); });
}

#ifdef SUPERVISE_TORCH_HAS_PLATEAU_SCHEDULER
namespace detail {
// An explicit instantiation may name private members, and so hands them to a friend function. A program may have only
// one of each, so this gives every source file its own.
namespace {

using Plateau = torch::optim::ReduceLROnPlateauScheduler;

struct PlateauCounters {
  float& best;
  int& bad_epochs;
  int& cooldown;
  int& epoch;
};
PlateauCounters counters_of(Plateau& scheduler);

template <auto... Members>
struct PlateauAccess {
  friend PlateauCounters counters_of(Plateau& scheduler) { return {(scheduler.*Members)...}; }
};
template struct PlateauAccess<&Plateau::best, &Plateau::num_bad_epochs, &Plateau::cooldown_counter,
                              &Plateau::last_epoch>;

}  // namespace
}  // namespace detail

/// The best metric so far, and the epochs since. Track the optimizer too.
[[maybe_unused]] static State torch_state(torch::optim::ReduceLROnPlateauScheduler& scheduler) {
  const detail::PlateauCounters counters = detail::counters_of(scheduler);
  return detail::scheduler_state(
      [counters](StateWriter& out) {
        out.real("best", counters.best, Scope::resizable);
        out.integer("bad_epochs", counters.bad_epochs, Scope::resizable);
        out.integer("cooldown", counters.cooldown, Scope::resizable);
        out.integer("epoch", counters.epoch, Scope::resizable);
      },
      [counters](StateReader& in) {
        counters.best = static_cast<float>(in.real("best"));
        counters.bad_epochs = static_cast<int>(in.integer("bad_epochs"));
        counters.cooldown = static_cast<int>(in.integer("cooldown"));
        counters.epoch = static_cast<int>(in.integer("epoch"));
      });
}
#endif

}  // namespace supervise
