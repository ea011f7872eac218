// Learns to retrieve the passage that a query was drawn from, as BPR does.
//
//   supervise -n 2 --memory-limit 800M -- biencoder
//
// Evaluation gathers every rank's passage vectors, and no batch size has any bearing on that. supervise turns on
// local-rank evaluation, leaves the training batch alone, and the resumed run evaluates the same step again.
#include <torch/torch.h>

#include "examples/common/flags.h"
#include "examples/common/training.h"
#include "supervise/sampler.h"
#include "supervise/torch.h"
#include "supervise/worker.h"

namespace {

namespace nn = torch::nn;

constexpr std::int64_t vocabulary = 500;
constexpr std::int64_t passage_words = 8;
constexpr std::int64_t query_words = 4;
constexpr std::int64_t width = 256;
constexpr std::int64_t training_passages = 20'000;
constexpr std::int64_t queries_per_rank = 16;

struct Settings {
  std::int64_t steps = 120;
  std::int64_t eval_every = 60;
  std::int64_t eval_passages = 320'000;
};

/// A passage's words follow from its number. Its query is the first few of them.
torch::Tensor passages(const torch::Tensor& numbers) {
  torch::Tensor mixed = numbers.unsqueeze(1) * passage_words + torch::arange(passage_words);
  for (int round = 0; round < 3; ++round) mixed = (mixed * mixed + 48'271 * mixed + 11).remainder(2'147'483'647);
  return mixed.remainder(vocabulary);
}

struct BiEncoder : nn::Module {
  BiEncoder()
      : query(register_module("query", nn::EmbeddingBag(vocabulary, width))),
        passage(register_module("passage", nn::EmbeddingBag(vocabulary, width))) {}

  torch::Tensor encode_queries(const torch::Tensor& numbers) {
    return query(passages(numbers).narrow(1, 0, query_words).contiguous());
  }
  torch::Tensor encode_passages(const torch::Tensor& numbers) { return passage(passages(numbers)); }

  /// The other passages of the micro-batch are each query's wrong answers.
  torch::Tensor loss(const torch::Tensor& numbers) {
    return nn::functional::cross_entropy(encode_queries(numbers).mm(encode_passages(numbers).t()),
                                         torch::arange(numbers.size(0)));
  }

  nn::EmbeddingBag query, passage;
};

/// Prints where the right passage ranks on average: among every rank's passages, or among this rank's own.
void evaluate(BiEncoder& model, example::Peers& peers, std::int64_t step, std::int64_t count, bool local) {
  const torch::NoGradGuard no_grad;
  const std::int64_t share = std::max(count / peers.ranks(), queries_per_rank);
  const torch::Tensor numbers = training_passages + peers.rank() * share + torch::arange(share);
  const torch::Tensor own = model.encode_passages(numbers);
  const torch::Tensor candidates = local ? own : example::all_gather(peers, own).flatten(0, 1);

  const torch::Tensor queries = model.encode_queries(numbers.narrow(0, 0, queries_per_rank));
  const torch::Tensor right = (queries * own.narrow(0, 0, queries_per_rank)).sum(1, true);
  const auto better = (queries.mm(candidates.t()) > right).count_nonzero().item<double>();
  const double place = example::average(peers, 1 + better / queries_per_rank);
  if (peers.rank() != 0) return;
  example::report("eval after step %" PRId64 ": average rank %.1f among %" PRId64 " passages (%s)", step, place,
                  candidates.size(0), local ? "local" : "gathered");
}

int train(const Settings& settings) {
  supervise::Worker worker;
  example::Peers peers(worker.rank(), worker.ranks());
  supervise::Sampler sampler(worker, {.samples = training_passages, .global_batch = 128, .micro_batch = 64, .seed = 1});
  const bool local_eval = worker.local_eval();

  torch::set_num_threads(1);
  torch::manual_seed(0);
  BiEncoder model;
  torch::optim::Adam optimizer(model.parameters(), torch::optim::AdamOptions(3e-2));
  worker.track("model", supervise::torch_state(model, optimizer, supervise::Layout::data_parallel));
  worker.track("data", sampler);
  worker.total_steps(settings.steps);

  for (auto done = worker.restore(); !worker.stopping(); ++done) {
    if (done > 0 && (done % settings.eval_every == 0 || done == settings.steps)) {
      worker.evaluate([&] { evaluate(model, peers, done, settings.eval_passages, local_eval); });
    }
    if (done >= settings.steps) break;

    double loss = 0;
    optimizer.zero_grad();
    for (const supervise::MicroBatch& part : sampler.next()) {
      const torch::Tensor weighted = model.loss(torch::tensor(part.samples)) * part.weight;
      weighted.backward();
      loss += weighted.item<double>();
    }
    example::average_gradients(peers, model);
    worker.fence();
    optimizer.step();
    loss = example::average(peers, loss);
    if (worker.rank() == 0 && (done + 1) % 20 == 0) example::report("step %" PRId64 " loss %.4f", done + 1, loss);
    worker.step(loss);
  }
  const int code = worker.finish();
  if (code == 0 && worker.rank() == 0) example::report_weights(model);
  return code;
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  example::parse_flags(
      argc, argv, "Learns to retrieve the passage that a query was drawn from.",
      {{"--steps", &settings.steps, "updates to train for"},
       {"--eval-every", &settings.eval_every, "steps between evaluations"},
       {"--eval-passages", &settings.eval_passages, "passages to rank in an evaluation, over all ranks"}});
  if (settings.eval_every < 1) throw std::invalid_argument("--eval-every must be positive");
  return train(settings);
} catch (const std::exception& error) {
  return example::report_error(error);
}
