// The C++ snippets of docs/api.md, as one program. With an argument it tracks `best`, and otherwise it trains.
#include <torch/nn/modules/linear.h>

#include <cstdio>

#include "supervise/run.h"
#include "supervise/sampler.h"
#include "supervise/torch.h"
#include "supervise/worker.h"

static_assert(SNIPPETS == 3, "include every snippet of the page");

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
  const auto forward_and_backward = [&](const supervise::Batch& /*batch*/, std::optional<std::int64_t> /*cap*/) {
    optimizer.zero_grad();
    const torch::Tensor loss = model(torch::ones({1})).square().sum();
    loss.backward();
    return loss.item<double>();
  };
#include "snippet_1.inc"
}

int own_state() {
  supervise::Worker worker;
  double best = 8;
#include "snippet_2.inc"
  (void)worker.restore();
  std::printf("best %g\n", best /= 2);
  worker.step();
  return worker.finish();
}

int train(int argc, char** /*argv*/) { return argc > 1 ? own_state() : training_loop(); }

}  // namespace

#include "snippet_3.inc"
