// A trainer as LibTorch's own examples write it, with a threaded loader and StepLR. tests/e2e/test_libtorch.py runs it.
//
//   loader_trainer WORKERS STEP_TO_DIE_IN [own-loader] [own-state] [untracked-scheduler] [derived]
#include "supervise/torch_loader.h"

#include <torch/torch.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "supervise/torch.h"

namespace {

constexpr std::int64_t samples = 50;
constexpr std::int64_t steps = 20;

struct Waves : torch::data::Dataset<Waves> {
  torch::data::Example<> get(std::size_t index) override {
    // So that the threads finish out of order.
    std::this_thread::sleep_for(std::chrono::milliseconds(index % 3));
    const torch::Tensor input = (torch::arange(4) + static_cast<double>(index)).sin();
    return {input, input.sum(0, true)};
  }
  [[nodiscard]] decltype(std::declval<const Dataset&>().size()) size() const override { return samples; }
};

}  // namespace

int main(int argc, char** argv) {
  const std::set<std::string> flags(argv + 3, argv + argc);
  torch::set_num_threads(1);
  torch::manual_seed(0);
  torch::nn::Sequential model(torch::nn::Linear(4, 8), torch::nn::BatchNorm1d(8), torch::nn::Dropout(0.2),
                              torch::nn::Linear(8, 1));
  const torch::Tensor temperature = torch::ones({1}, torch::requires_grad());  // A weight that the model lacks.
  std::vector<torch::Tensor> weights = model->parameters();
  weights.push_back(temperature);
  torch::optim::Adam optimizer(weights, 0.01);
  torch::optim::StepLR scheduler(optimizer, 4, 0.5);

  supervise::Worker worker;
  supervise::Sampler sampler(worker, {.samples = samples, .global_batch = 12, .micro_batch = 4, .seed = 1});
  const auto options = torch::data::DataLoaderOptions().workers(std::stoul(argv[1])).max_jobs(5);
  supervise::TorchLoader loader(worker, sampler, Waves().map(torch::data::transforms::Stack<>()), options);
  worker.track("model", supervise::torch_state(model, optimizer, supervise::Layout::data_parallel));
  if (!flags.contains("own-loader")) worker.track("data", sampler);
  if (!flags.contains("untracked-scheduler")) worker.track("scheduler", supervise::torch_state(scheduler));
  if (flags.contains("own-state"))
    worker.track("own", {[](supervise::StateWriter&) {}, [](supervise::StateReader&) {}});
  if (flags.contains("derived")) worker.derived_from_step({.data = true, .learning_rate = true});

  for (std::int64_t done = worker.restore(); done < steps; ++done) {
    if (done == std::stoi(argv[2]) && !std::filesystem::exists("died")) {
      worker.evaluate([] {
        std::ofstream("died") << "once";
        std::raise(SIGKILL);
      });
    }
    optimizer.zero_grad();
    for (auto& [batch, weight] : loader.next())
      (torch::mse_loss(model->forward(batch.data) * temperature, batch.target) * weight).backward();
    optimizer.step();
    scheduler.step();
    worker.step();
  }
  std::string bytes;
  for (const torch::Tensor& parameter : model->parameters())
    bytes.append(static_cast<const char*>(parameter.data_ptr()), parameter.nbytes());
  std::printf("weights %zx\n", std::hash<std::string>()(bytes));
  return worker.finish();
}
