#include "supervisor/agent/wrap/resume/names.h"

#include <re2/re2.h>

#include <algorithm>

#include "policies/knobs/spelling.h"

namespace supervise::supervisor {
namespace {

/// A larger number in a name is a time of day, which grows whether or not the trainer gets any further.
constexpr std::int64_t max_plain_counter = 1'000'000'000;

/// File names need not be UTF-8.
class Pattern : public RE2 {
 public:
  explicit Pattern(const char* expression) : RE2(expression, RE2::Latin1) {}

  [[nodiscard]] bool is_in(const std::string& name) const { return PartialMatch(name, *this); }
};

bool has_tensors(const std::string& name) {
  static const Pattern tensors(
      R"(\.(pt|pth|ckpt|chkpt|pth\.tar|safetensors|pkl|pickle|npz|h5|keras|msgpack|distcp)$|(model|weights).*\.bin$)");
  return tensors.is_in(name);
}

bool is_unfinished(const std::string& name) {
  static const Pattern unfinished(R"((^|[._-])(tmp|temp|part|partial|lock|done|bak|incomplete)([._-]|$))");
  return unfinished.is_in(name);
}

/// Whether an entry shows that the folder around it is the output of a whole run, named by its seed or its job.
bool belongs_to_whole_run(const std::string& entry) {
  static const Pattern of_a_run(R"(^(checkpoints|ckpts|weights|\.hydra|lightning_logs)$|^(last|latest|best)[._-])");
  static const Pattern shard(R"(rank|shard|-of-|rng|random|\.distcp$|^[\d.]+$)");
  if (of_a_run.is_in(entry)) return true;
  if (!counter_in(entry)) return false;
  const Likeness likeness = likeness_of_file(entry);
  return likeness == Likeness::named ||
         (!shard.is_in(entry) && (likeness > Likeness::doubtful || may_name_checkpoint_folder(entry)));
}

/// Whether plain numbers among the entries are steps. Ranks and chunks count up from 0 without a gap.
bool has_step_folders(const std::vector<std::string>& entries) {
  std::int64_t count = 0;
  std::int64_t highest = -1;
  for (const std::string& entry : entries) {
    const auto number = policies::parse_integer(entry);
    count += number ? 1 : 0;
    highest = std::max(highest, number.value_or(-1));
  }
  return highest >= count;
}

}  // namespace

Likeness likeness_of_file(const std::string& given) {
  static const Pattern named(R"(checkpoint|ckpt|chkpt|snapshot|(^|[_-])(last|latest|state|step|epoch|iter)([^a-z]|$))");
  static const Pattern plain(R"(^[^.]*(\.\d+)?(\.(json|txt|bin|dat|npy|state|tar))?$)");
  static const Pattern checkpoint_word(R"(^[^.]*(checkpoint|ckpt|chkpt|snapshot))");
  static const Pattern other_state(
      R"(optim|sched|scaler|(^|[^a-z])(opt|rng|cache|cached|dataset|vocab|tokenizer|tokens|embed|embeddings?|features?|)"
      R"(args|config)([^a-z]|$))");
  static const Pattern doubtful(
      R"(best|(^|[_-])(ema|init|initial|pretrained)([^a-z]|$)|^(latest|checkpoint)$|^latest.*\.txt$)");
  static const Pattern numbered_or_checkpoint(R"(\d|ckpt|checkpoint)");
  static const Pattern our_own(R"(^\d{6}-\d{6}\..*h5$)");

  const std::string name = policies::lower_case(given);
  const bool tensors = has_tensors(name);
  const bool is_named = named.is_in(name) && (tensors || plain.is_in(name));
  if ((!tensors && !is_named) || is_unfinished(name) || our_own.is_in(name)) return Likeness::none;
  const bool says_checkpoint = checkpoint_word.is_in(name) || name.ends_with(".ckpt");
  if (names_report(name) && !says_checkpoint) return Likeness::none;
  if (other_state.is_in(name)) return says_checkpoint ? Likeness::doubtful : Likeness::part;
  if (doubtful.is_in(name)) return Likeness::doubtful;
  if (tensors) return is_named ? Likeness::named : Likeness::tensors;
  if (!numbered_or_checkpoint.is_in(name)) return Likeness::doubtful;
  return name.ends_with(".json") || name.ends_with(".txt") ? Likeness::text : Likeness::tensors;
}

bool may_name_checkpoint_folder(const std::string& given) {
  static const Pattern folder(
      R"(^((checkpoint|ckpt|chkpt|snapshot|(global_?)?step|epoch|iter(ation)?|state)[a-z_=-]*)?\d+$|\.ckpt$|)"
      R"(^(checkpoint|ckpt)[_-](last|latest)$|^(last|latest)[_-](checkpoint|ckpt)$)");
  const std::string name = policies::lower_case(given);
  return folder.is_in(name) && !is_unfinished(name);
}

Likeness likeness_of_folder(const std::string& name, const std::vector<std::string>& entries) {
  static const Pattern text(R"(\.(json|txt|ya?ml|md)$)");
  const bool only_a_number = policies::parse_integer(name).has_value();
  if (only_a_number && has_step_folders(entries)) return Likeness::none;
  bool tensors = false;
  bool binary = false;
  bool only_reports = !entries.empty();
  for (const std::string& given : entries) {
    const std::string entry = policies::lower_case(given);
    if (only_a_number && belongs_to_whole_run(entry)) return Likeness::none;
    if (names_report(entry)) continue;
    only_reports = false;
    tensors |= has_tensors(entry);
    binary |= !text.is_in(entry);
  }
  if (only_reports || (only_a_number && entries.empty())) return Likeness::none;
  if (only_a_number) return tensors ? Likeness::tensors : Likeness::text;
  return binary ? Likeness::named : Likeness::text;
}

bool names_side_folder(const std::string& name) {
  static const Pattern side(
      R"((^|[^a-z])(best|evals?|evaluation|samples|predictions|metrics|cache|data|datasets?|features|embeddings)$)");
  return side.is_in(policies::lower_case(name));
}

bool names_mirror_object(const std::string& name) {
  static const Pattern object(R"(^\d{6,}-\d{6,}-[0-9a-f]{8}-\d{6,}\.)");
  return object.is_in(name);
}

bool names_report(const std::string& name) {
  static const Pattern report(
      R"(\.(png|jpe?g|gif|svg|webp|bmp|tiff?|pdf|wav|mp3|flac|mp4|avi|csv|tsv|log|md|html)$|tfevents|)"
      R"((^|[^a-z])(results?|metrics?|predictions?|preds|logits|events?)([^a-z]|$)|^(eval|test)[^/]*\.(jsonl?|txt)$)");
  return report.is_in(policies::lower_case(name));
}

std::optional<Counter> counter_in(const std::string& given) {
  static const Pattern step(R"((?:(?:step|iter|iteration|update)s?[_=-]?|^checkpoint-)(\d{1,18}))");
  static const Pattern epoch(R"(epoch[_=-]?(\d{1,9}))");
  static const Pattern lone(R"(^\D*(\d{1,18})\D*$)");
  std::string name = policies::lower_case(without_rank(given).value_or(given));
  if (name.ends_with(".h5")) name.pop_back();
  std::int64_t value = 0;
  if (RE2::PartialMatch(name, step, &value)) return Counter{value, true};
  const bool found = RE2::PartialMatch(name, epoch, &value) || RE2::PartialMatch(name, lone, &value);
  return found && value < max_plain_counter ? std::optional(Counter{value}) : std::nullopt;
}

std::optional<std::string> without_rank(const std::string& name) {
  static const Pattern rank(R"((?i)(^|[._-])(rank|shard)[_=-]?\d+)");
  std::string rest = name;
  return RE2::Replace(&rest, rank, "") ? std::optional(rest) : std::nullopt;
}

std::string name_template(const std::filesystem::path& path) {
  static const Pattern numbers(R"(\b[0-9a-f]{8,}\b|\d+)");
  std::string shape = path.string();
  RE2::GlobalReplace(&shape, numbers, "");
  return shape;
}

std::string model_name_in(const std::string& name) {
  static const Pattern start(
      R"(^(.*?)(?:(?:^|[_-])(?:checkpoint|ckpt|chkpt|snapshot|model|state|last|latest|final|global|step|epoch|iter|)"
      R"(val|train|loss)|[_-]?[\d.=]|$))");
  std::string model;
  RE2::PartialMatch(policies::lower_case(name), start, &model);
  return model;
}

bool differ_by_stage(const std::filesystem::path& one, const std::filesystem::path& other) {
  static const Pattern stage(R"((?i)(stage|phase|round|epoch|step|iter|iteration|update|checkpoint|ckpt)s?[_=-]?\d*$)");
  const std::string& text = one.native();
  const std::string shared(text.begin(), std::ranges::mismatch(text, other.native()).in1);
  return name_template(one) == name_template(other) && stage.is_in(shared);
}

}  // namespace supervise::supervisor
