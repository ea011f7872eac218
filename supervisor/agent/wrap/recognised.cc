#include "supervisor/agent/wrap/recognised.h"
#include "supervise/error.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "policies/knobs/recognise.h"
#include "policies/knobs/spelling.h"
#include "supervisor/agent/wrap/caveats.h"

namespace supervise::supervisor {
namespace {

using policies::KnobSpec;
using policies::Option;
using policies::Target;

bool has_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  const std::string plain = policies::plain_name(text);
  return std::ranges::any_of(parts, [&](std::string_view part) { return plain.find(part) != std::string::npos; });
}

/// The name to judge an option by: for `-b`, the long one that the script declares with it.
std::string long_name(const Trainer& trainer, const Option& option) {
  if (option.name.starts_with("--") || !option.name.starts_with('-')) return option.name;
  const Declaration* const declared = trainer.declared(option.name);
  if (declared != nullptr && declared->long_flag() != option.name) return declared->long_flag();
  const bool other_batch = std::ranges::any_of(
      trainer.line().options(), [](const Option& other) { return policies::recognise(other.name) == Role::batch; });
  const bool says_otherwise = declared != nullptr && declared->keyword("help") && !has_any(declared->text, {"batch"});
  return option.name == "-b" && !other_batch && !says_otherwise ? "--batch" : option.name;
}

/// Whether this option alone decides the number of ranks. If a launcher has its own count, changing only the option
/// would make the two disagree.
bool controls_ranks(const Trainer& trainer, const Option& option) {
  if (option.of_launcher && option.name.starts_with('-')) return !trainer.supervised_ranks();
  if (const auto ranks = trainer.local_ranks()) return ranks == trainer.number(option.name);
  constexpr std::array others{"torchrun", "torch.distributed", "accelerate", "srun", "mpirun", "mpiexec", "horovodrun"};
  return std::ranges::none_of(others, [&](const char* word) { return trainer.has_word(word); }) &&
         !trainer.setting("--rank") && !trainer.setting("--node_rank") && !trainer.setting("--dist_url");
}

std::optional<Role> role_of(const Trainer& trainer, const Option& option) {
  const bool launcher_flag = option.of_launcher && option.name.starts_with('-');
  const auto role = launcher_flag && policies::plain_name(option.name) == "num_processes"
                        ? Role::ranks
                        : policies::recognise(long_name(trainer, option));
  if (role == Role::ranks) return controls_ranks(trainer, option) ? role : std::nullopt;
  return launcher_flag ? std::nullopt : role;
}

/// Whether the trainer has smaller batches than its plain `batch_size`, which then is a global batch or, in
/// reinforcement learning, a rollout.
bool divides_its_batch(const Trainer& trainer) {
  const auto is_smaller = [](const std::string& name) {
    return policies::names_micro_batch(name) || has_any(name, {"micro_batch", "mini_batch", "rollout"});
  };
  return trainer.has_word("verl.") ||
         std::ranges::any_of(trainer.line().options(),
                             [&](const Option& option) { return is_smaller(long_name(trainer, option)); }) ||
         std::ranges::any_of(trainer.declarations(), [](const Declaration& declaration) {
           return policies::recognise(declaration.long_flag()) == Role::batch &&
                  has_any(declaration.long_flag(), {"micro"}) && !declaration.defaults_to_nothing();
         });
}

/// Whether the trainer is told a global batch, and so works out its own accumulation.
bool is_given_global_batch(const Trainer& trainer) {
  return std::ranges::any_of(trainer.line().options(),
                             [](const Option& option) { return policies::names_global_batch(option.name); });
}

std::optional<Binding> declared_accumulation(const Trainer& trainer, const Declaration& declaration) {
  // `--update-freq` and `--gas` mean other things in some fields.
  const bool is_clear = has_any(declaration.long_flag(), {"accum", "grad"}) || has_any(declaration.text, {"accum"});
  if (!is_clear || is_given_global_batch(trainer) || trainer.declared_default(declaration.long_flag()) < 1) {
    return std::nullopt;
  }
  auto binding = try_bind(trainer, {Role::accumulation, {Target::Kind::option, declaration.long_flag()}});
  if (binding && !trainer.reads(declaration)) add_caveat(*binding, "the script declares it, but is not seen to use it");
  return binding;
}

std::optional<Binding> declared_resume(const Trainer& trainer, const Declaration& declaration) {
  const std::string action = declaration.keyword("action").value_or("");
  const std::string type = declaration.keyword("type").value_or("str");
  const bool is_switch = has_any(action, {"store_true", "booleanoptionalaction"}) || declaration.keyword("is_flag");
  const bool takes_path =
      action.empty() && !declaration.keyword("choices") && (type == "str" || has_any(type, {"path"}));
  // It may instead want a folder to look in, or the id of a run on a tracker.
  const bool wants_other = has_any(declaration.long_flag(), {"dir"}) ||
                           has_any(declaration.keyword("help").value_or(""), {"wandb", "w&b", "run id", "run_id"});
  const bool is_declined = std::ranges::any_of(
      trainer.line().options(), [](const Option& option) { return has_any(option.name, {"resume", "restore"}); });
  if ((!is_switch && !takes_path) || wants_other || is_declined || !declaration.defaults_to_nothing() ||
      !trainer.reads(declaration)) {
    return std::nullopt;
  }
  return try_bind(
      trainer,
      {.role = Role::resume, .target = {Target::Kind::option, declaration.long_flag()}, .is_switch = is_switch});
}

/// Empty for DeepSpeed's file, which its preset edits, and for one that we cannot read but the trainer may.
std::vector<std::pair<std::string, std::string>> entries_of(const Trainer& trainer, const std::string& file) try {
  const Document& config = trainer.document(file);
  if (config.get("train_micro_batch_size_per_gpu") || config.get("zero_optimization.stage")) return {};
  return config.entries();
} catch (const Error&) {
  return {};
}

}  // namespace

std::vector<Binding> recognise_given(const Trainer& trainer) {
  const bool divides = divides_its_batch(trainer);
  const Option* plain_batch = nullptr;
  std::vector<Binding> found;
  for (const auto& option : trainer.line().options()) {
    const auto role = role_of(trainer, option);
    if (!role || trainer.line().find(option.name) != &option) continue;
    if (role == Role::batch && divides && !policies::names_micro_batch(long_name(trainer, option))) {
      plain_batch = &option;
      continue;
    }
    const std::string value = option.value.value_or("");
    // Resuming that the user turned off stays off, and a number there may be an epoch.
    const bool declines = policies::lower_case(value) == "false" || (policies::parse_integer(value) && value != "1");
    if (role == Role::resume ? declines : value.empty()) continue;
    KnobSpec spec{*role, {Target::Kind::option, option.name}};
    // accelerate refuses --multi_gpu with one process.
    if (role == Role::ranks && trainer.setting("--multi_gpu")) spec.floor = 2;
    if (auto binding = try_bind(trainer, spec)) found.push_back(std::move(*binding));
  }
  const bool named_global = is_given_global_batch(trainer);
  if (!named_global && plain_batch == nullptr) return found;

  if (!has_role(found, Role::batch)) {
    // With the global batch fixed and no micro-batch, each of fewer ranks would take more memory.
    std::erase_if(found,
                  [](const Binding& binding) { return binding.knob.role == Role::ranks && !binding.follows_ranks; });
  } else if (!has_role(found, Role::accumulation)) {
    found.push_back(bind(trainer, {Role::accumulation, {Target::Kind::automatic}}));
    if (!named_global)
      add_caveat(found.back(), fmt::format("{} is only assumed to be the global batch", plain_batch->name));
  }
  return found;
}

std::optional<Binding> recognise_declared(const Trainer& trainer, Role role) {
  // With subparsers or REMAINDER, an added flag might not reach the option that we mean. A script that imports
  // supervise links a Worker, which needs neither knob.
  if (!trainer.has_seen_parser() &&
      (trainer.source_matches("add_subparsers|REMAINDER") || trainer.source_matches(import_of_supervise)))
    return std::nullopt;
  // The text of a script shows too little of what becomes of its other defaults.
  if (role != Role::accumulation && role != Role::resume && !trainer.has_seen_parser()) return std::nullopt;
  const auto has_this_role = [&](const Declaration& each) { return policies::recognise(each.long_flag()) == role; };
  const auto& declarations = trainer.declarations();
  if (std::ranges::count_if(declarations, has_this_role) != 1) return std::nullopt;
  const Declaration& declaration = *std::ranges::find_if(declarations, has_this_role);
  if (const auto* given = trainer.find_option(declaration.long_flag())) {
    // The command abbreviates it.
    return role == Role::resume ? std::nullopt : try_bind(trainer, {role, {Target::Kind::option, given->name}});
  }
  if (role == Role::resume) return declared_resume(trainer, declaration);
  if (role == Role::accumulation) return declared_accumulation(trainer, declaration);
  if (role == Role::batch && divides_its_batch(trainer) && !policies::names_micro_batch(declaration.long_flag()))
    return std::nullopt;
  return try_bind(trainer, {role, {Target::Kind::option, declaration.long_flag()}});
}

std::optional<Binding> recognise_configured(const Trainer& trainer, Role role) {
  // A preset knows its framework's config better.
  const auto has_own_knobs = [](const policies::Preset* preset) {
    return !preset->is_add_on && preset->keywords.empty() && !preset->knobs.empty();
  };
  if (std::ranges::any_of(trainer.presets(), has_own_knobs) || !trainer.configs().empty()) return std::nullopt;
  std::vector<Target> found;
  bool has_smaller = divides_its_batch(trainer);
  const auto consider = [&](const Target& target, bool is_set) {
    const std::string leaf = target.name.substr(target.name.rfind('.') + 1);
    has_smaller |= has_any(leaf, {"micro_batch", "mini_batch", "rollout"});
    if (role != Role::resume) {
      if (is_set && policies::recognise(target.name) == role) found.push_back(target);
      return;
    }
    // A key that nothing reads would make a restart begin from zero unnoticed.
    const bool is_read = trainer.source_matches(fmt::format(R"([\w)\]]\.{0}\b|["']{0}["'])", RE2::QuoteMeta(leaf)));
    if (!is_set && is_read && (policies::recognise(leaf) == role || leaf == "ckpt_path")) found.push_back(target);
  };
  for (const auto& [key, value] : trainer.seen() ? trainer.seen()->config : Invocation::Numbers())
    consider({Target::Kind::option, key}, value.has_value());
  for (const std::string& file : trainer.uses("hydra") ? std::vector<std::string>() : trainer.named_config_files()) {
    for (const auto& [key, value] : entries_of(trainer, file))
      consider({Target::Kind::file, key, file}, !value.empty() && value != "null");
  }
  if (role == Role::batch && has_smaller)
    std::erase_if(found, [](const Target& each) { return !policies::names_micro_batch(each.name); });
  return found.size() == 1 ? try_bind(trainer, {role, found.front()}) : std::nullopt;
}

}  // namespace supervise::supervisor
