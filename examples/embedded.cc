// A trainer that supervises itself, with a policy of its own. It needs no `supervise` binary.
//
//   embedded --steps 3000
#include <torch/torch.h>

#include "examples/common/flags.h"
#include "examples/common/training.h"
#include "supervise/run.h"
#include "supervise/sampler.h"
#include "supervise/torch.h"
#include "supervise/worker.h"

namespace {

namespace nn = torch::nn;

/// Fits a wave with a small network.
int train(std::int64_t steps) {
  supervise::Worker worker;
  example::Peers peers(worker.rank(), worker.ranks());
  const torch::Tensor x = torch::linspace(-3, 3, 4096).unsqueeze(1);
  const torch::Tensor y = torch::sin(2 * x);
  supervise::Sampler sampler(worker, {.samples = x.size(0), .global_batch = 256, .micro_batch = 64, .seed = 1});

  torch::set_num_threads(1);
  torch::manual_seed(0);
  nn::Sequential model(nn::Linear(1, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, 1));
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.02).momentum(0.9));
  worker.track("model", supervise::torch_state(model, optimizer, supervise::Layout::data_parallel));
  worker.track("data", sampler);
  worker.total_steps(steps);

  for (auto done = worker.restore(); done < steps && !worker.stopping(); ++done) {
    double loss = 0;
    optimizer.zero_grad();
    for (const supervise::MicroBatch& part : sampler.next()) {
      const torch::Tensor rows = torch::tensor(part.samples);
      const torch::Tensor weighted = torch::mse_loss(model->forward(x.index({rows})), y.index({rows})) * part.weight;
      weighted.backward();
      loss += weighted.item<double>();
    }
    example::average_gradients(peers, *model);
    worker.fence();
    optimizer.step();
    if (worker.rank() == 0 && done % 250 == 0) example::report("step %" PRId64 " loss %.5f", done + 1, loss);
    worker.step(loss);
  }
  const int code = worker.finish();
  if (code == 0 && worker.rank() == 0) example::report_weights(*model);
  return code;
}

/// By default an unexplained SIGKILL is taken for a lack of memory. This model is too small for that to be likely.
std::optional<supervise::Decision> keep_the_batch(const supervise::Situation& situation) {
  if (situation.diagnosis.cause != supervise::Cause::killed) return std::nullopt;
  return supervise::Decision{.action = supervise::Action::restart, .reason = "this model is tiny, so the batch stays"};
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t steps = 3000;
  std::string run_dir;
  example::parse_flags(argc, argv, "A trainer that supervises itself.",
                       {{"--steps", &steps, "updates to train for"}, {"--run-dir", &run_dir, "where the run is kept"}});
  return supervise::run(argc, argv, {.ranks = 2, .run_dir = run_dir, .policy = keep_the_batch},
                        [&] { return train(steps); });
}
