#include "supervisor/agent/wrap/binding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/caveats.h"
#include "supervisor/protocol/own_knobs.h"

namespace supervise::supervisor {
namespace {

using policies::KnobSpec;
using policies::Target;

/// "8", or fairseq's one for each epoch: "4,2" or "[4,2]". Empty if it is none of these.
std::vector<std::int64_t> numbers_in(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<std::int64_t> numbers;
  for (const auto& part : policies::split(text, ',')) {
    const auto number = policies::parse_integer(policies::trimmed(part));
    if (!number || *number < 0) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

std::optional<std::string> read_option(const Trainer& trainer, KnobSpec& spec) {
  Target& target = spec.target;
  if (const auto* option = trainer.find_option(target.name)) {
    target.name = option->name;
  } else if (!trainer.line().editable()) {
    throw Error("the shell string is too involved to edit safely",
                "put it in a script that passes \"$@\" on, or bind a variable with env:NAME");
  } else if (const auto flag = trainer.declared_flag(target.name)) {
    target.name = *flag;
  }
  return trainer.setting(target.name);
}

std::optional<std::string> read_file_key(const Trainer& trainer, KnobSpec& spec) {
  Target& target = spec.target;
  if (target.file.starts_with('-')) {
    const auto file = trainer.setting(target.file);
    if (!file)
      throw Error(fmt::format("the command has no {}", target.file), "name the file, or the flag that gives it");
    target.file = *file;
  }
  const Document& document = trainer.document(target.file);
  const auto spelling = spelling_of(trainer, trainer.locate(target.file));
  if (!spelling) {
    throw Error(fmt::format("the command does not name {}, so it cannot be given an edited copy", target.file),
                "pass the file's path to the trainer as an argument or in a variable");
  }
  target.file = *spelling;
  auto value = document.get(target.name);
  const bool may_add = spec.value || spec.first || spec.role == Role::resume || spec.role == Role::local_eval;
  if (!value && !may_add) {
    constexpr std::size_t max_keys_compared = 2000;
    std::vector<std::string> keys;
    for (const auto& entry : document.entries()) {
      if (!entry.first.empty() && keys.size() < max_keys_compared) keys.push_back(entry.first);
    }
    const std::string hint = policies::suggest(target.name, keys);
    throw Error(
        fmt::format("{} has no key {}", target.file, target.name),
        !keys.empty() && hint.size() < 300 ? hint : "to add the key, give the trainer's default with ',value=N'");
  }
  return value;
}

std::optional<std::string> read_target(const Trainer& trainer, KnobSpec& spec) {
  switch (spec.target.kind) {
    case Target::Kind::option:
      return read_option(trainer, spec);
    case Target::Kind::environment:
      return trainer.environment(spec.target.name);
    case Target::Kind::file:
      return read_file_key(trainer, spec);
    default:
      return std::nullopt;
  }
}

[[noreturn]] void refuse_absent(const Trainer& trainer, const Binding& binding) {
  std::string hint = "add it with its value, or give the trainer's default with ',value=N' or a start with ',first=N'";
  const bool is_option = binding.spec.target.kind == Target::Kind::option;
  if (const auto hidden = trainer.hidden_settings(); hidden && is_option)
    hint = fmt::format("it may be set in {}; {}", *hidden, hint);
  std::vector<std::string> names;
  for (const auto& option : trainer.line().options()) names.push_back(option.name);
  if (const std::string* match = policies::closest_match(binding.spec.target.name, names))
    hint = fmt::format("did you mean '{}'? If not, {}", *match, hint);
  throw Error(binding.knob.name + " has no value to start from", hint);
}

/// What the trainer uses for an option that it is not given, if that is known.
std::optional<std::int64_t> default_value(const Trainer& trainer, const KnobSpec& spec,
                                          std::optional<std::int64_t> known_default) {
  const bool is_option = spec.target.kind == Target::Kind::option;
  if (const auto variable = is_option ? trainer.variable_default(spec.target.name) : std::nullopt) return variable;
  if (!is_option || trainer.declared(spec.target.name) == nullptr) return known_default;
  const auto declared = trainer.declared_default(spec.target.name);
  const bool may_be_zero = spec.role == Role::loader_workers;
  return declared >= (may_be_zero ? 0 : 1) ? declared : std::nullopt;
}

void read_value(const Trainer& trainer, Binding& binding, std::optional<std::int64_t> known_default) {
  const KnobSpec& spec = binding.spec;
  Knob& knob = binding.knob;
  const std::string given = binding.given.value_or("");
  const auto numbers = numbers_in(given);
  const bool is_list = numbers.size() > 1 || given.starts_with('[');
  const bool unset = given.empty() || given == "-1" || (numbers.empty() && parse_truth(given) == false);
  if (spec.role == Role::local_eval) {
    knob.value = binding.given && parse_truth(given).value_or(true) ? 1 : 0;
  } else if (is_list ? spec.role == Role::accumulation && !numbers.empty() : !numbers.empty()) {
    // A cap of 0 is how many trainers say that there is none.
    if (numbers[0] > 0 || spec.role != Role::cap) knob.value = numbers[0];
  } else if (spec.value) {
    knob.value = spec.value;
  } else if (unset) {
    // A -1 asks the trainer to choose, which is not its default.
    if (given != "-1") knob.value = default_value(trainer, spec, known_default);
    if (!knob.value && spec.role == Role::accumulation) {
      knob.value = 1;
      binding.is_assumed = spec.target.kind != Target::Kind::automatic;
    }
  } else if (!spec.first) {
    throw Error(given == "$" ? fmt::format("only the shell knows the value of {}", knob.name)
                             : fmt::format("{} is '{}', which is not a whole number", knob.name, given),
                "give the number that it stands for with ',value=N'");
  }
  if (!knob.value && !knob.first) refuse_absent(trainer, binding);
}

std::optional<std::string> word_for_on(const Binding& binding) {
  if (binding.spec.on || binding.spec.is_switch) return binding.spec.on;
  const std::string given = binding.given.value_or("");
  if (given == "0") return "1";
  if (given == "False") return "True";
  return given.empty() ? std::nullopt : std::optional<std::string>("true");
}

}  // namespace

Binding bind(const Trainer& trainer, KnobSpec spec, std::optional<std::int64_t> known_default) {
  auto given = read_target(trainer, spec);
  std::string name = spec.target.kind == Target::Kind::automatic ? fmt::format("its own {}", to_string(spec.role))
                                                                 : to_string(spec.target);
  // It must not be taken for one of the supervisor's own knobs.
  if (std::ranges::count(own_knob::all, name) > 0) name += "=";
  const bool may_be_zero =
      spec.role == Role::local_eval || (spec.role == Role::loader_workers && !needs_a_loader_worker(trainer));
  Knob knob{.name = std::move(name),
            .role = spec.role,
            .first = spec.first,
            .floor = spec.floor.value_or(may_be_zero ? 0 : 1),
            .changes_results = spec.changes_results.value_or(spec.role == Role::cap || spec.role == Role::local_eval)};
  Binding binding{std::move(knob), std::move(spec), std::move(given)};
  if (binding.knob.role != Role::resume) read_value(trainer, binding, known_default);
  if (binding.is_assumed) add_caveat(binding, "its default is only assumed to be 1");
  binding.follows_ranks = binding.knob.role == Role::ranks && binding.knob.value == trainer.supervised_ranks();
  return binding;
}

std::optional<Binding> try_bind(const Trainer& trainer, const KnobSpec& spec,
                                std::optional<std::int64_t> known_default) {
  try {
    return bind(trainer, spec, known_default);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool has_role(const std::vector<Binding>& bindings, Role role) {
  return std::ranges::any_of(bindings, [&](const Binding& binding) { return binding.knob.role == role; });
}

void apply(const Binding& binding, std::int64_t value, Rewrite& rewrite) {
  const Target& target = binding.spec.target;
  if (binding.knob.role == Role::local_eval) {
    if (value != 0) rewrite.set(target, word_for_on(binding));
    return;
  }
  auto numbers = numbers_in(binding.given.value_or(""));
  if (numbers.empty() || numbers[0] == 0) numbers = {1};
  const auto first = static_cast<double>(numbers[0]);
  for (auto& number : numbers)
    number = std::max<std::int64_t>(1, std::llround(static_cast<double>(number) / first * static_cast<double>(value)));
  numbers[0] = value;
  // Under Hydra, fairseq takes nothing but a list.
  const bool listed = binding.given.value_or("").starts_with('[') || target.name.ends_with("optimization.update_freq");
  rewrite.set(target, fmt::format(fmt::runtime(listed ? "[{}]" : "{}"), fmt::join(numbers, ",")));
}

}  // namespace supervise::supervisor
