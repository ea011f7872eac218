// Finds names in documents by scoring every span of words, as JEREX does. Its batch is already one document.
//
//   supervise --memory-limit 600M -- span_tagger
//
// The curriculum admits a long document in epoch 5. Pooling all its spans at once takes gigabytes, and the process is
// killed. supervise sets the cap that the trainer offers, and resumes in epoch 5.
#include <torch/torch.h>

#include <random>

#include "examples/common/flags.h"
#include "examples/common/training.h"
#include "supervise/sampler.h"
#include "supervise/torch.h"
#include "supervise/worker.h"

namespace {

namespace nn = torch::nn;

constexpr std::int64_t vocabulary = 200;
constexpr std::int64_t name_words = 40;  // The first words of the vocabulary occur only in names.
constexpr std::int64_t widest_span = 8;
constexpr std::int64_t width = 64;
constexpr std::int64_t documents = 60;
constexpr std::int64_t usual_length = 40;
constexpr std::int64_t first_long_epoch = 5;

struct Document {
  torch::Tensor words, starts, ends, labels;  // A span is [start, end), and is labelled 1 if it is a whole name.
};

Document invent_document(std::int64_t seed, std::int64_t length) {
  std::mt19937 random(static_cast<unsigned>(seed));
  const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(random()) % limit; };
  std::vector<std::int64_t> words(static_cast<std::size_t>(length));
  for (std::int64_t& word : words)
    word = below(4) == 0 ? below(name_words) : name_words + below(vocabulary - name_words);
  const auto in_name = [&](std::int64_t at) {
    return at >= 0 && at < length && words[static_cast<std::size_t>(at)] < name_words;
  };

  std::vector<std::int64_t> starts, ends, labels;
  for (std::int64_t start = 0; start < length; ++start) {
    bool all_name = true;
    for (std::int64_t end = start + 1; end <= std::min(start + widest_span, length); ++end) {
      all_name = all_name && in_name(end - 1);
      starts.push_back(start);
      ends.push_back(end);
      labels.push_back(all_name && !in_name(start - 1) && !in_name(end) ? 1 : 0);
    }
  }
  return {torch::tensor(words), torch::tensor(starts), torch::tensor(ends), torch::tensor(labels)};
}

struct SpanTagger : nn::Module {
  SpanTagger()
      : embed(register_module("embed", nn::Embedding(vocabulary, width))),
        context(register_module("context", nn::Conv1d(nn::Conv1dOptions(width, width, 3).padding(1)))),
        classify(register_module("classify", nn::Linear(3 * width, 2))) {}

  /// The summed loss of `count` spans. Each is pooled through a mask over the whole document, so the memory is
  /// spans x words x width, and grows with the square of the document's length.
  torch::Tensor loss(const Document& document, std::int64_t first, std::int64_t count) {
    const auto starts = document.starts.narrow(0, first, count);
    const auto ends = document.ends.narrow(0, first, count);
    const auto words = context(embed(document.words).t().unsqueeze(0)).relu()[0].t().contiguous();
    const auto places = torch::arange(words.size(0));
    const auto inside = (places >= starts.unsqueeze(1)) & (places < ends.unsqueeze(1));
    const auto pooled = (inside.to(torch::kFloat).unsqueeze(2) * words).sum(1);
    const auto scores =
        classify(torch::cat({pooled, words.index_select(0, starts), words.index_select(0, ends - 1)}, 1));
    return nn::functional::cross_entropy(scores, document.labels.narrow(0, first, count)) * count;
  }

  nn::Embedding embed;
  nn::Conv1d context;
  nn::Linear classify;
};

/// Adds up the gradients of the document's mean loss, in pieces of at most `max_spans`.
double learn(SpanTagger& model, const Document& document, double weight, std::optional<std::int64_t> max_spans) {
  const std::int64_t spans = document.labels.size(0);
  const std::int64_t piece = max_spans.value_or(spans);
  double total = 0;
  for (std::int64_t first = 0; first < spans; first += piece) {
    const torch::Tensor loss = model.loss(document, first, std::min(piece, spans - first)) * weight / spans;
    loss.backward();
    total += loss.item<double>();
  }
  return total;
}

int train(std::int64_t epochs, std::int64_t long_length) {
  supervise::Worker worker;
  example::Peers peers(worker.rank(), worker.ranks());
  supervise::Sampler sampler(worker, {.samples = documents, .global_batch = 1, .seed = 1});
  const auto max_spans = worker.cap("max_spans", {.first = 200, .floor = 25, .changes_results = false});

  torch::set_num_threads(1);
  torch::manual_seed(0);
  SpanTagger model;
  torch::optim::Adam optimizer(model.parameters(), torch::optim::AdamOptions(3e-3));
  double epoch_loss = 0;
  worker.track("model", supervise::torch_state(model, optimizer, supervise::Layout::data_parallel));
  worker.track("data", sampler);
  worker.track("log",
               {[&](supervise::StateWriter& out) { out.real("epoch_loss", epoch_loss, supervise::Scope::replicated); },
                [&](supervise::StateReader& in) { epoch_loss = in.real("epoch_loss"); }});
  worker.total_steps(epochs * documents);

  for (auto done = worker.restore(); done < epochs * documents && !worker.stopping(); ++done) {
    const std::int64_t epoch = sampler.epoch();
    const supervise::MicroBatch part = sampler.next().front();
    const std::int64_t index = part.samples.front();
    const Document document =
        invent_document(index, index == 0 && epoch >= first_long_epoch ? long_length : usual_length);

    optimizer.zero_grad();
    const double loss = example::average(peers, learn(model, document, part.weight, max_spans));
    example::average_gradients(peers, model);
    worker.fence();
    optimizer.step();

    epoch_loss += loss / documents;
    const bool epoch_over = sampler.epoch() != epoch;
    if (epoch_over && worker.rank() == 0) example::report("epoch %" PRId64 " loss %.4f", epoch, epoch_loss);
    if (epoch_over) epoch_loss = 0;
    worker.step(loss);
  }
  const int code = worker.finish();
  if (code == 0 && worker.rank() == 0) example::report_weights(model);
  return code;
}

}  // namespace

int main(int argc, char** argv) try {
  std::int64_t epochs = 6;
  std::int64_t long_length = 1000;
  example::parse_flags(argc, argv, "Finds names by scoring every span of a document.",
                       {{"--epochs", &epochs, "passes over the documents"},
                        {"--long-document", &long_length, "words in the document that epoch 5 admits"}});
  return train(epochs, long_length);
} catch (const std::exception& error) {
  return example::report_error(error);
}
