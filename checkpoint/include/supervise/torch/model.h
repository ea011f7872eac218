// Part of supervise/torch.h: parameters and buffers, under their own names, and random generators.
#pragma once

#include <ATen/Context.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/batchnorm.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "supervise/torch/tensors.h"

namespace supervise::detail {

/// The CPU's default generator, and that of each accelerator which holds a parameter. Accelerators are numbered as
/// they are met, since another rank or node may get other device indices.
inline std::map<std::string, at::Generator> generators(const torch::nn::Module& model) {
  std::vector<torch::Device> devices{torch::kCPU};
  for (const torch::Tensor& parameter : model.parameters()) {
    if (std::count(devices.begin(), devices.end(), parameter.device()) == 0) devices.push_back(parameter.device());
  }
  std::map<std::string, at::Generator> named;
  for (const torch::Device device : devices) {
    const std::string name = device.is_cpu() ? "rng:cpu" : "rng:device-" + std::to_string(named.size() - 1);
    named.emplace(name, at::globalContext().defaultGenerator(device));
  }
  return named;
}

inline void load_generator(StateReader& in, const std::string& name, at::Generator& generator) {
  torch::Tensor state = torch::empty(in.describe(name).shape, torch::kByte);
  load_tensor(in, name, state);
  const std::scoped_lock lock(generator.mutex());
  if (!in.resized()) return generator.set_state(state);
  // Every rank has rank 0's state. A seed made from it and the rank gives each a stream of its own.
  auto seed = static_cast<std::uint64_t>(in.rank()) + 1;
  const auto* bytes = state.data_ptr<std::uint8_t>();
  for (std::int64_t i = 0; i < state.numel(); ++i) seed = (seed ^ bytes[i]) * 0x100000001b3;
  generator.set_current_seed(seed);
}

inline bool holds_infinity(const torch::Tensor& parameter) {
  if (!parameter.requires_grad() || !parameter.is_floating_point() || parameter.element_size() < 2 ||
      parameter.numel() == 0)
    return false;
  // Unlike isinf(), this allocates nothing of the parameter's size.
  const torch::Tensor values = parameter.detach();
  return std::isinf(values.min().item<double>()) || std::isinf(values.max().item<double>());
}

template <typename... Kinds>
bool is_any_of(const torch::nn::Module& layer) {
  return ((dynamic_cast<const Kinds*>(&layer) != nullptr) || ...);
}

/// Whether some layer normalises by the statistics of its batch, now or once the model is set to train.
inline bool trains_batch_norm(const torch::nn::Module& model) {
  const std::vector<torch::Tensor> parameters = model.parameters();
  const bool to_be_trained = !model.is_training() && std::any_of(parameters.begin(), parameters.end(),
                                                                 [](const auto& one) { return one.requires_grad(); });
  const auto uses_batch = [&](const torch::nn::Module& layer) {
    if (!is_any_of<torch::nn::BatchNorm1dImpl, torch::nn::BatchNorm2dImpl, torch::nn::BatchNorm3dImpl>(layer))
      return false;
    return layer.is_training() || to_be_trained || !layer.named_buffers(false).contains("running_mean");
  };
  const auto layers = model.modules(/*include_self=*/false);
  return uses_batch(model) ||
         std::any_of(layers.begin(), layers.end(), [&](const auto& layer) { return uses_batch(*layer); });
}

inline State model_state(torch::nn::Module& model, Scope scope) {
  // Such as the forbidden transitions of a CRF.
  std::set<std::string> masks;
  for (const auto& parameter : model.named_parameters()) {
    if (holds_infinity(parameter.value())) masks.insert(parameter.key());
  }
  const Scope own = scope == Scope::replicated ? Scope::resizable : scope;

  const auto save = [=, &model](StateWriter& out) {
    for (const auto& parameter : model.named_parameters()) {
      const bool can_diverge = parameter.value().requires_grad() && !masks.contains(parameter.key());
      save_tensor(out, parameter.key(), parameter.value(), scope, can_diverge ? Values::finite : Values::any);
    }
    for (const auto& buffer : model.named_buffers()) save_tensor(out, buffer.key(), buffer.value(), own, Values::any);
    for (auto& [name, generator] : generators(model)) {
      const std::scoped_lock lock(generator.mutex());
      save_tensor(out, name, generator.get_state(), own, Values::any);
    }
  };
  const auto load = [&model](StateReader& in) {
    for (const auto& parameter : model.named_parameters()) load_tensor(in, parameter.key(), parameter.value());
    for (const auto& buffer : model.named_buffers()) load_tensor(in, buffer.key(), buffer.value());
    for (auto& [name, generator] : generators(model)) load_generator(in, name, generator);
  };
  const auto couples_samples = [&model] { return trains_batch_norm(model) ? "the model has BatchNorm layers" : ""; };
  return {save, load, {.may_hold_data_position = false, .couples_samples = couples_samples}};
}

}  // namespace supervise::detail
