// The C++ snippets of docs/api.md, as one program. The argument `state` or `loader` picks that snippet.
#include <torch/data/datasets/tensor.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/schedulers/step_lr.h>

#include <cstdio>

#include "supervise/run.h"
#include "supervise/sampler.h"
#include "supervise/torch.h"
#include "supervise/torch_loader.h"
#include "supervise/worker.h"

static_assert(SNIPPETS == 4, "include every snippet of the page");

namespace {

int training_loop() {
  constexpr std::int64_t n = 1000;
  constexpr std::int64_t steps = 6;
  torch::manual_seed(0);
  torch::nn::Linear model(1, 1);
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  const auto due_for_eval = [](std::int64_t done) { return done == 3; };
  const auto evaluate = [](bool local) { std::printf("evaluated, local %d\n", static_cast<int>(local)); };
  // The ranks stay alike without a collective, since they ignore their samples.
  const auto forward_and_backward = [&](const supervise::MicroBatch& part, std::optional<std::int64_t> /*cap*/) {
    const torch::Tensor loss = model(torch::ones({1})).square().sum() * part.weight;
    loss.backward();
    return loss.item<double>();
  };
#include "snippet_1.inc"
}

int loader_and_scheduler() {
  constexpr std::int64_t n = 100;
  constexpr std::int64_t steps = 4;
  torch::nn::Linear model(1, 1);
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  const torch::data::datasets::TensorDataset dataset(torch::ones({n, 1}));
  const auto mean_loss = [&](const auto& batch) {
    std::printf("%zu samples at %g\n", batch.size(), optimizer.param_groups()[0].options().get_lr());
    return model(batch.front().data).square().mean();
  };
#include "snippet_2.inc"
}

int own_state() {
  supervise::Worker worker;
  double best = 8;
#include "snippet_3.inc"
  (void)worker.restore();
  std::printf("best %g\n", best /= 2);
  worker.step();
  return worker.finish();
}

int train(int argc, char** argv) {
  if (argc == 1) return training_loop();
  return std::string_view(argv[1]) == "loader" ? loader_and_scheduler() : own_state();
}

}  // namespace

#include "snippet_4.inc"
