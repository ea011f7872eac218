#include "policies/knobs/recognise.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <vector>

#include "policies/knobs/spelling.h"

namespace supervise::policies {
namespace {

/// Words with a blank after each.
using Vocabulary = std::string_view;

constexpr Vocabulary evaluation = "eval evaluation val valid validation dev test testing inference infer predict ";
constexpr Vocabulary training = "train training trn ";
constexpr Vocabulary loading = "data loader dataloader load loading dl ";
constexpr Vocabulary batch = "batch batchsize bs bsz bsize minibatch microbatch mbs ";
constexpr Vocabulary batch_detail = "size sz per device gpu rank core tpu replica process micro mini local ";
constexpr Vocabulary counting = "num n nb number ";

bool holds(Vocabulary vocabulary, const std::string& word) {
  return vocabulary.starts_with(word + " ") || vocabulary.find(" " + word + " ") != std::string_view::npos;
}

/// The words of a name, cut at dashes, underscores, dots and capitals.
class Words {
 public:
  explicit Words(std::string_view name) {
    std::string spaced;
    for (const char letter : name) {
      const bool after_lower = !spaced.empty() && std::islower(static_cast<unsigned char>(spaced.back())) != 0;
      if (after_lower && std::isupper(static_cast<unsigned char>(letter)) != 0) spaced += '_';
      spaced += letter == '.' ? '_' : letter;
    }
    words_ = split(plain_name(spaced), '_');
    std::erase(words_, "");
  }

  [[nodiscard]] bool any(Vocabulary vocabulary) const {
    return std::ranges::any_of(words_, [&](const std::string& word) { return holds(vocabulary, word); });
  }

  /// Whether one word is from `needed`, and all others are from there or from `allowed`.
  [[nodiscard]] bool are(Vocabulary needed, std::initializer_list<Vocabulary> allowed = {}) const {
    return any(needed) && std::ranges::all_of(words_, [&](const std::string& word) {
             return holds(needed, word) || std::ranges::any_of(allowed, [&](auto more) { return holds(more, word); });
           });
  }

 private:
  std::vector<std::string> words_;
};

/// The part after the last dot.
std::string_view leaf(std::string_view name) { return name.substr(name.rfind('.') + 1); }

/// Whether the groups before the last dot, if any, are those in which trainers keep the settings of their training
/// loop.
bool is_in_training_group(std::string_view name) {
  constexpr Vocabulary groups =
      "dataset datamodule module model trainer fit optim optimizer optimization solver wrapper hparams params args "
      "init "
      "config cfg exp experiment run ";
  const auto dot = name.rfind('.');
  if (dot == std::string_view::npos) return true;
  const Words words(name.substr(0, dot));
  return std::ranges::any_of(std::array{groups, training, loading},
                             [&](Vocabulary needed) { return words.are(needed, {groups, training, loading}); });
}

bool is_batch(const Words& words) {
  return words.are(batch, {batch_detail, training, evaluation, loading}) ||
         (words.any("max ") && words.are("sentences ", {"max ", evaluation})) ||
         (words.any("gpu device ") && words.are("samples imgs images ", {"per gpu device ", training, evaluation}));
}

bool is_accumulation(const Words& words) {
  constexpr Vocabulary gradient = "grad grads gradient gradients ";
  constexpr Vocabulary steps = "steps step batches iter iters iterations count counts every freq times factor ";
  return words.are("accum accumulate accumulation accumulations accumulated accumulative gradaccum gas ",
                   {gradient, steps, counting, training}) ||
         (words.any(gradient) && words.are("acc accu ", {gradient, steps, counting})) ||
         (words.any("steps ") && words.are("acc ga ", {"steps "})) ||
         (words.any("update ") && words.are("freq ", {"update "}));
}

bool is_ranks(const Words& words) {
  return words.are("nproc nprocs ngpus ranks nranks ", {counting, "per node "}) ||
         (words.any("world ") && words.are("size ", {"world distributed "})) ||
         (words.any(counting) && words.are("gpus ", {counting})) ||
         (words.any("tpu ") && words.are("cores ", {counting, "tpu "}));
}

bool is_resume(const Words& words) {
  return words.are("resume ", {"from auto checkpoint ckpt path dir file training "}) ||
         (words.any("from checkpoint ckpt file path ") && words.are("restore ", {"from checkpoint ckpt file path "}));
}

}  // namespace

std::optional<Role> recognise(std::string_view name) {
  const Words words(leaf(name));
  const bool for_evaluation = Words(name).any(evaluation) && !words.any(training);
  if (is_batch(words) && for_evaluation) return Role::eval_batch;
  if (is_batch(words) && is_in_training_group(name)) return Role::batch;
  if (is_accumulation(words) && !for_evaluation && is_in_training_group(name)) return Role::accumulation;
  if (words.are("workers worker nworkers numworkers ", {counting, loading, training, evaluation, "per gpu device "})) {
    return Role::loader_workers;
  }
  if (is_ranks(words)) return Role::ranks;
  if (is_resume(words)) return Role::resume;
  return std::nullopt;
}

bool names_micro_batch(std::string_view name) {
  return recognise(name) == Role::batch && Words(leaf(name)).any("micro microbatch mbs device gpu ");
}

bool names_global_batch(std::string_view name) {
  const Words words(leaf(name));
  constexpr Vocabulary global = "global total effective gbs ";
  return (words.any(global) && words.are("batch batchsize bs gbs ", {global, training, "size "})) ||
         plain_name(leaf(name)) == "ims_per_batch";
}

bool names_config(std::string_view name) {
  return Words(name).are("config configs cfg conf recipe hparams yaml settings ", {training, "file path exp base "});
}

bool names_output_folder(std::string_view name) {
  constexpr Vocabulary kept = "out output outdir save savedir ckpt checkpoint checkpoints dirpath workdir logdir ";
  constexpr Vocabulary folder = "dir directory folder path root ";
  const Words words(leaf(name));
  return words.are(kept, {folder, "model to "}) ||
         (words.any("dir directory folder ") &&
          words.are("dir work run exp experiment log model results root state ", {folder, "default "}));
}

}  // namespace supervise::policies
