// State for LibTorch models, optimizers and schedulers. It is header-only, so it compiles against the program's own
// LibTorch (1.13 or later), and no library of ours links one.
//
//   worker.track("model", supervise::torch_state(model, optimizer, supervise::Layout::data_parallel));
#pragma once

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <memory>

#include "supervise/state.h"
#include "supervise/torch/model.h"
#include "supervise/torch/optimizer.h"
#include "supervise/torch/scheduler.h"
#include "supervise/torch/tensors.h"

namespace supervise {

/// How a model is spread over the ranks. Buffers and random generators are always each rank's own.
enum class Layout {
  /// Parameters and optimizer are the same on every rank, and are stored once. When the number of ranks changes, all
  /// take rank 0's buffers and the generators are seeded anew.
  data_parallel,
  /// Each rank has its own, so the number of ranks cannot change.
  per_rank,
  /// Each rank has its own. When the number of ranks changes, all take rank 0's, and the generators are seeded anew.
  resizable,
};

namespace detail {

inline Scope scope_of(Layout layout) {
  if (layout == Layout::data_parallel) return Scope::replicated;
  return layout == Layout::per_rank ? Scope::per_rank : Scope::resizable;
}

template <typename Model>
torch::nn::Module& module_of(Model& model) {
  if constexpr (std::is_base_of_v<torch::nn::Module, Model>) {
    return model;
  } else {
    return *model;
  }
}

}  // namespace detail

/// A model's parameters and buffers, and the default random generators. `model` is a Module, a ModuleHolder or a
/// pointer to a Module. Trainable parameters must stay finite, except those that hold an infinity already.
template <typename Model>
State torch_state(Model& model, Layout layout) {
  return detail::model_state(detail::module_of(model), detail::scope_of(layout));
}

/// The same, with the optimizer's state and learning rates. It must be SGD, Adam, AdamW, RMSprop or Adagrad: any other
/// throws std::invalid_argument.
template <typename Model>
State torch_state(Model& model, torch::optim::Optimizer& optimizer, Layout layout) {
  const State of_model = torch_state(model, layout);
  const State of_optimizer = detail::optimizer_state(detail::module_of(model), optimizer, detail::scope_of(layout));
  StateHints hints = of_model.hints;
  hints.learning_rate = [&optimizer] {
    double sum = 0;
    for (const auto& group : optimizer.param_groups()) sum += group.options().get_lr();
    return sum;
  };
  return {[=](StateWriter& out) {
            of_model.save(out);
            of_optimizer.save(out);
          },
          [=](StateReader& in) {
            of_model.load(in);
            of_optimizer.load(in);
          },
          hints};
}

/// One tensor, such as a running average. It may be undefined at first, and may change its shape.
inline State torch_state(torch::Tensor& tensor, Scope scope, Values values = Values::finite) {
  return {[=, &tensor](StateWriter& out) {
            detail::save_device(out, tensor);
            detail::save_tensor(out, "value", tensor, scope, values);
          },
          [&tensor](StateReader& in) { detail::load_or_create(in, "value", tensor, detail::load_device(in, tensor)); },
          {.may_hold_data_position = false}};
}

}  // namespace supervise
