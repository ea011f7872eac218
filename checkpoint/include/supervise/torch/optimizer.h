// Part of supervise/torch.h: optimizer state. It is stored by parameter name, not by address or position as
// torch::save does, so that it cannot be handed to the wrong parameter.
#pragma once

#include <torch/nn/module.h>
#include <torch/optim.h>

#include <memory>
#include <sstream>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "supervise/torch/tensors.h"

namespace supervise::detail {

/// Calls `visit(name, field)` for each field that this kind of per-parameter state has.
template <typename ParameterState>
void visit_fields(ParameterState& state, auto visit) {
  if constexpr (requires { state.step(); }) visit("step", state.step());
  if constexpr (requires { state.exp_avg(); }) visit("exp_avg", state.exp_avg());
  if constexpr (requires { state.exp_avg_sq(); }) visit("exp_avg_sq", state.exp_avg_sq());
  if constexpr (requires { state.max_exp_avg_sq(); }) visit("max_exp_avg_sq", state.max_exp_avg_sq());
  if constexpr (requires { state.momentum_buffer(); }) visit("momentum_buffer", state.momentum_buffer());
  if constexpr (requires { state.square_avg(); }) visit("square_avg", state.square_avg());
  if constexpr (requires { state.grad_avg(); }) visit("grad_avg", state.grad_avg());
  if constexpr (requires { state.sum(); }) visit("sum", state.sum());
}

/// LibTorch keys the state by the parameter's address: as text before version 2.1.
template <typename States>
typename States::key_type state_key(const States&, const torch::Tensor& parameter) {
  if constexpr (std::is_pointer_v<typename States::key_type>) {
    return parameter.unsafeGetTensorImpl();
  } else {
    std::ostringstream text;
    text << parameter.unsafeGetTensorImpl();
    return text.str();
  }
}

template <typename ParameterState>
class OptimizerState {
 public:
  OptimizerState(const char* kind, torch::nn::Module& model, torch::optim::Optimizer& optimizer, Scope scope)
      : kind_(kind), model_(&model), optimizer_(&optimizer), scope_(scope) {}

  void operator()(StateWriter& out) const {
    out.bytes("optimizer:kind", kind_, scope_);
    for (std::size_t i = 0; const auto& group : optimizer_->param_groups())
      out.real(rate_name(i++), group.options().get_lr(), scope_);
    const auto& states = optimizer_->state();
    for (const auto& [prefix, parameter] : parameters()) {
      if (is_outside_model(prefix)) save_tensor(out, prefix + "value", parameter, scope_, Values::any);
      const auto found = states.find(state_key(states, parameter));
      if (found == states.end()) continue;
      visit_fields(static_cast<ParameterState&>(*found->second),
                   [&, &at = prefix](const char* name, const auto& field) {
                     if constexpr (std::is_integral_v<std::remove_cvref_t<decltype(field)>>) {
                       out.integer(at + name, field, scope_);
                     } else {
                       // A moment that is not finite shows in the weights by the same step.
                       save_tensor(out, at + name, field, scope_, Values::any);
                     }
                   });
    }
  }

  void operator()(StateReader& in) const {
    if (const std::string saved = in.bytes("optimizer:kind"); saved != kind_) {
      throw StateMismatch("the optimizer is " + kind_ + ", but the checkpoint is of " + saved);
    }
    for (std::size_t i = 0; auto& group : optimizer_->param_groups()) group.options().set_lr(in.real(rate_name(i++)));
    auto& states = optimizer_->state();
    for (const auto& [prefix, parameter] : parameters()) {
      // Older checkpoints lack it.
      if (is_outside_model(prefix) && in.has(prefix + "value")) load_tensor(in, prefix + "value", parameter);
      const auto key = state_key(states, parameter);
      auto& state = states[key];
      if (!state) state = std::make_unique<ParameterState>();
      if (!load_state(in, prefix, parameter, static_cast<ParameterState&>(*state))) states.erase(key);
    }
  }

 private:
  /// Such as a second module's weight, or a learned temperature. The model's own state does not hold its value.
  static bool is_outside_model(const std::string& prefix) { return prefix.starts_with("optimizer:#"); }

  static std::string rate_name(std::size_t group) { return "optimizer:lr:" + std::to_string(group); }

  /// Fills the tensors that exist in place, since a captured CUDA graph goes on updating the memory that it saw.
  /// Returns false if the parameter had not been updated yet.
  static bool load_state(StateReader& in, const std::string& prefix, const torch::Tensor& parameter,
                         ParameterState& state) {
    bool saved = false;
    visit_fields(state, [&](const char* name, auto& field) {
      if (!in.has(prefix + name)) {
        field = std::remove_cvref_t<decltype(field)>();
        return;
      }
      saved = true;
      if constexpr (std::is_integral_v<std::remove_cvref_t<decltype(field)>>) {
        field = in.integer(prefix + name);
      } else {
        // With the parameter's strides, as the optimizer would have made it.
        if (!field.defined()) field = torch::empty_like(parameter.detach());
        load_or_create(in, prefix + name, field, parameter.device());
      }
    });
    return saved;
  }

  /// Each parameter of the optimizer, once, with the prefix of its names. One that the model lacks goes by its place.
  [[nodiscard]] std::vector<std::pair<std::string, torch::Tensor>> parameters() const {
    std::unordered_map<const void*, std::string> names;
    for (const auto& parameter : model_->named_parameters())
      names.emplace(parameter.value().unsafeGetTensorImpl(), parameter.key());
    std::vector<std::pair<std::string, torch::Tensor>> listed;
    for (const auto& group : optimizer_->param_groups()) {
      for (const torch::Tensor& parameter : group.params()) {
        std::string& name =
            names.emplace(parameter.unsafeGetTensorImpl(), "#" + std::to_string(listed.size())).first->second;
        if (!name.empty()) listed.emplace_back("optimizer:" + std::exchange(name, {}) + ":", parameter);
      }
    }
    return listed;
  }

  std::string kind_;
  torch::nn::Module* model_;
  torch::optim::Optimizer* optimizer_;
  Scope scope_;
};

template <typename Kind>
bool is_a(const torch::optim::Optimizer& optimizer) {
  return dynamic_cast<const Kind*>(&optimizer) != nullptr;
}

inline State optimizer_state(torch::nn::Module& model, torch::optim::Optimizer& optimizer, Scope scope) {
  using namespace torch::optim;
  const auto both = [](const auto& state) { return State{state, state}; };
  if (is_a<SGD>(optimizer)) return both(OptimizerState<SGDParamState>("SGD", model, optimizer, scope));
  if (is_a<Adam>(optimizer)) return both(OptimizerState<AdamParamState>("Adam", model, optimizer, scope));
  if (is_a<AdamW>(optimizer)) return both(OptimizerState<AdamWParamState>("AdamW", model, optimizer, scope));
  if (is_a<RMSprop>(optimizer)) return both(OptimizerState<RMSpropParamState>("RMSprop", model, optimizer, scope));
  if (is_a<Adagrad>(optimizer)) return both(OptimizerState<AdagradParamState>("Adagrad", model, optimizer, scope));
  throw std::invalid_argument(
      "torch_state() knows SGD, Adam, AdamW, RMSprop and Adagrad; give any other optimizer a State of its own");
}

}  // namespace supervise::detail
