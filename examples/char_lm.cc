// A small data-parallel transformer language model.
//
//   supervise -n 2 -- char_lm --steps 2000
//
// Kill a rank at any moment: the run goes on from its last good step, and every step sees the samples that it would
// have seen anyway. With --no-adapt the final weights are the same to the bit.
#include <torch/torch.h>

#include <array>
#include <fstream>
#include <iterator>
#include <random>
#include <string>

#include "examples/common/flags.h"
#include "examples/common/training.h"
#include "supervise/sampler.h"
#include "supervise/torch.h"
#include "supervise/worker.h"

namespace {

namespace nn = torch::nn;

constexpr std::int64_t context = 48;
constexpr std::int64_t alphabet = 128;
constexpr std::int64_t heads = 4;
constexpr std::int64_t held_out = 64;  // Windows of text kept for evaluation.

struct Settings {
  std::int64_t steps = 500;
  std::int64_t global_batch = 32;
  std::int64_t micro_batch = 16;
  std::int64_t eval_every = 100;
  std::int64_t log_every = 20;
  std::int64_t width = 64;
  double dropout = 0.1;
  bool batch_norm = false;
  bool log_samples = false;
  std::string text;
};

std::string invent_text() {
  const std::array<std::vector<const char*>, 5> words{{{"the ", "a ", "every ", "one "},
                                                       {"quiet ", "hungry ", "old ", "clever ", "", ""},
                                                       {"fox ", "miller ", "heron ", "sailor ", "child "},
                                                       {"watches ", "follows ", "paints ", "forgets "},
                                                       {"the river. ", "the moon. ", "a lantern. ", "the road. "}}};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): every run needs the same text.
  std::string text;
  while (text.size() < 200'000) {
    for (const auto& choices : words) text += choices[random() % choices.size()];
  }
  return text;
}

/// The text in rows of one context and the character after it.
torch::Tensor load_windows(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text = path.empty() ? invent_text() : std::string(std::istreambuf_iterator<char>(file), {});
  if (std::ssize(text) < 2 * held_out * context)
    throw std::runtime_error(path + " is missing, or too short to train on");
  const torch::Tensor characters = torch::from_blob(text.data(), {std::ssize(text)}, torch::kByte);
  return characters.to(torch::kLong).clamp_max(alphabet - 1).unfold(0, context + 1, context);
}

struct Block : nn::Module {
  explicit Block(const Settings& settings)
      : before_attention(register_module("before_attention", nn::LayerNorm(nn::LayerNormOptions({settings.width})))),
        before_mlp(register_module("before_mlp", nn::LayerNorm(nn::LayerNormOptions({settings.width})))),
        qkv(register_module("qkv", nn::Linear(nn::LinearOptions(settings.width, 3 * settings.width).bias(false)))),
        project(register_module("project", nn::Linear(settings.width, settings.width))),
        up(register_module("up", nn::Linear(settings.width, 4 * settings.width))),
        down(register_module("down", nn::Linear(4 * settings.width, settings.width))),
        dropout(register_module("dropout", nn::Dropout(settings.dropout))) {}

  torch::Tensor forward(torch::Tensor x, const torch::Tensor& mask) {
    const auto parts = qkv(before_attention(x)).view({x.size(0), context, 3, heads, -1}).permute({2, 0, 3, 1, 4});
    const auto scores = parts[0].matmul(parts[1].transpose(-1, -2)) / std::sqrt(parts.size(-1)) + mask;
    x = x + dropout(project(scores.softmax(-1).matmul(parts[2]).transpose(1, 2).flatten(2)));
    return x + dropout(down(torch::gelu(up(before_mlp(x)))));
  }

  nn::LayerNorm before_attention, before_mlp;
  nn::Linear qkv, project, up, down;
  nn::Dropout dropout;
};

struct CharLm : nn::Module {
  explicit CharLm(const Settings& settings)
      : embed(register_module("embed", nn::Embedding(alphabet, settings.width))),
        places(register_parameter("places", 0.1 * torch::randn({context, settings.width}))),
        mask(register_buffer("mask", torch::full({context, context}, -INFINITY).triu(1))),
        first(register_module("first", std::make_shared<Block>(settings))),
        second(register_module("second", std::make_shared<Block>(settings))),
        head(register_module("head", nn::Linear(settings.width, alphabet))) {
    if (settings.batch_norm) norm = register_module("norm", nn::BatchNorm1d(settings.width));
  }

  /// The mean loss of predicting each next character.
  torch::Tensor loss(const torch::Tensor& windows) {
    torch::Tensor x = embed(windows.narrow(1, 0, context)) + places;
    x = second->forward(first->forward(x, mask), mask).flatten(0, 1);
    return nn::functional::cross_entropy(head(norm ? norm(x) : x), windows.narrow(1, 1, context).flatten());
  }

  nn::Embedding embed;
  torch::Tensor places, mask;
  std::shared_ptr<Block> first, second;
  nn::BatchNorm1d norm{nullptr};
  nn::Linear head;
};

void report_samples(std::int64_t step, const supervise::MicroBatch& part) {
  std::string samples;
  for (const std::int64_t sample : part.samples) samples += ' ' + std::to_string(sample);
  if (part.weight > 0) example::report("samples of step %" PRId64 ":%s", step, samples.c_str());
}

int train(const Settings& settings) {
  supervise::Worker worker;
  example::Peers peers(worker.rank(), worker.ranks());
  torch::set_num_threads(1);  // The order of sums, and so the last bits, would depend on the machine's core count.

  const torch::Tensor windows = load_windows(settings.text);
  const std::int64_t training_windows = windows.size(0) - held_out;
  supervise::Sampler sampler(worker, {.samples = training_windows,
                                      .global_batch = settings.global_batch,
                                      .micro_batch = settings.micro_batch,
                                      .seed = 1});

  torch::manual_seed(0);  // The same initial weights on every rank,
  CharLm model(settings);
  torch::manual_seed(1 + static_cast<std::uint64_t>(worker.rank()));  // but each its own dropout.
  torch::optim::AdamW optimizer(model.parameters(), torch::optim::AdamWOptions(2e-3));
  worker.track("model", supervise::torch_state(model, optimizer, supervise::Layout::data_parallel));
  worker.track("data", sampler);
  worker.total_steps(settings.steps);

  const auto train_step = [&](std::int64_t step) {
    const auto pass = [&](const supervise::MicroBatch& part) {
      if (settings.log_samples) report_samples(step, part);
      const torch::Tensor weighted = model.loss(windows.index_select(0, torch::tensor(part.samples))) * part.weight;
      weighted.backward();
      return weighted.item<double>();
    };
    optimizer.zero_grad();
    const double loss =
        example::average(peers, worker.accumulate(sampler.next(), pass, [&] { optimizer.zero_grad(); }));
    example::average_gradients(peers, model);
    worker.fence();
    optimizer.step();
    if (worker.rank() == 0 && step % settings.log_every == 0) example::report("step %" PRId64 " loss %.4f", step, loss);
    return loss;
  };
  const auto evaluate = [&](std::int64_t step) {
    const torch::NoGradGuard no_grad;
    model.eval();
    const auto loss = model.loss(windows.narrow(0, training_windows, held_out)).item<double>();
    model.train();
    worker.metric("eval_loss", loss);
    if (worker.rank() == 0) example::report("eval after step %" PRId64 ": loss %.4f", step, loss);
  };

  for (auto done = worker.restore(); !worker.stopping(); ++done) {
    if (done > 0 && (done % settings.eval_every == 0 || done == settings.steps))
      worker.evaluate([&] { evaluate(done); });
    if (done >= settings.steps) break;
    worker.step(train_step(done + 1));
  }
  const int code = worker.finish();
  if (code == 0 && worker.rank() == 0) example::report_weights(model);
  return code;
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  example::parse_flags(
      argc, argv, "A small data-parallel transformer language model.",
      {{"--steps", &settings.steps, "updates to train for"},
       {"--global-batch", &settings.global_batch, "windows of text in one update"},
       {"--micro-batch", &settings.micro_batch, "windows that a rank works on at once"},
       {"--eval-every", &settings.eval_every, "steps between evaluations"},
       {"--log-every", &settings.log_every, "steps between lines of output"},
       {"--width", &settings.width, "the model's width, a multiple of 4"},
       {"--dropout", &settings.dropout, "the dropout rate"},
       {"--batch-norm", &settings.batch_norm, "add a BatchNorm layer, whose buffers differ between ranks"},
       {"--log-samples", &settings.log_samples, "print the samples of each micro-batch"},
       {"--text", &settings.text, "a file to learn, rather than generated sentences"}});
  if (settings.eval_every < 1 || settings.log_every < 1 || settings.width < heads || settings.width % heads != 0) {
    throw std::invalid_argument("--eval-every and --log-every must be positive, and --width a multiple of 4");
  }
  return train(settings);
} catch (const std::exception& error) {
  return example::report_error(error);
}
