#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/binding.h"
#include "supervisor/agent/wrap/caveats.h"
#include "supervisor/agent/wrap/frameworks/framework.h"
#include "supervisor/agent/wrap/recognised.h"

namespace supervise::supervisor {
namespace {

using Bindings = std::vector<Binding>;
using policies::KnobSpec;
using policies::Target;

const Binding* same_target(const Bindings& bindings, const Target& target) {
  const auto found = std::ranges::find_if(bindings, [&](const Binding& binding) {
    const Target& other = binding.spec.target;
    return other.kind != Target::Kind::automatic &&
           policies::plain_name(to_string(other)) == policies::plain_name(to_string(target));
  });
  return found == bindings.end() ? nullptr : &*found;
}

/// Throws Error unless the config files can be copied with every one of these knobs changed.
void validate_edits(const Trainer& trainer, const Bindings& bindings) {
  Rewrite rewrite(trainer, "wrap/rehearsal", true);
  for (const auto& binding : bindings) {
    if (binding.knob.role == Role::resume) {
      rewrite.set(binding.spec.target, binding.spec.on.value_or("/a/checkpoint"));
    } else {
      apply(binding, binding.knob.value == 1 ? 2 : 1, rewrite);
    }
  }
  apply_settings(trainer, rewrite.settings(), "wrap/rehearsal", true);
}

class Finder {
 public:
  Finder(const Trainer& trainer, std::vector<std::string>& warnings) : trainer_(trainer), warnings_(warnings) {}

  Bindings find(const std::vector<std::string>& specs) {
    const Bindings detected = detect_knobs();
    const Bindings from_user = bind_user_specs(specs, detected);
    validate_edits(trainer_, from_user);

    Bindings all = from_user;
    bool lost_factor = false;
    for (const auto& binding : detected) {
      const Role role = binding.knob.role;
      // A knob that the user named for a factor of the global batch replaces the detected ones of that role. Keys in
      // DeepSpeed's config file are kept, because DeepSpeed requires them to agree with the command.
      const bool replaced = (role == Role::batch || role == Role::accumulation || role == Role::ranks) &&
                            has_role(from_user, role) && binding.spec.target.kind != Target::Kind::file &&
                            !binding.follows_ranks;
      if (replaced || same_target(from_user, binding.spec.target) != nullptr ||
          (role == Role::resume && has_role(all, role)))
        continue;
      if (!add_if_editable(all, binding) && (role == Role::batch || role == Role::accumulation)) lost_factor = true;
    }
    // If one detected factor of the global batch cannot be edited, changing the batch would change the global batch or
    // make the settings disagree. So the detected batch knobs are dropped too.
    std::erase_if(all, [&](const Binding& binding) {
      return lost_factor && binding.knob.role == Role::batch && same_target(from_user, binding.spec.target) == nullptr;
    });
    add_caveats(trainer_, all);
    warn_of_unknown_values(all);
    return all;
  }

 private:
  bool add_if_editable(Bindings& bindings, const Binding& binding) {
    bindings.push_back(binding);
    try {
      if (binding.spec.target.kind == Target::Kind::file || trainer_.sole_file()) validate_edits(trainer_, bindings);
      return true;
    } catch (const Error& error) {
      warnings_.push_back(
          fmt::format("{} cannot be changed by a remedy: {}; {}", binding.knob.name, error.what(), error.hint()));
      bindings.pop_back();
      return false;
    }
  }

  void warn_of_unknown_values(const Bindings& bindings) {
    std::vector<std::string> names;
    for (const auto& spec : unknown_) {
      if (!has_role(bindings, spec.role)) names.push_back(spec.target.name);
    }
    if (names.empty()) return;
    const auto hidden = trainer_.hidden_settings();
    warnings_.push_back(fmt::format("no remedy will change {}: {}; give the value in the command to allow it",
                                    fmt::join(names, " or "),
                                    hidden ? "it may be set in " + *hidden : "its default here is not known"));
  }

  /// A preset's `value` is its framework's default, which is the trainer's only if nothing else can have set it.
  std::optional<Binding> bind_preset_knob(const policies::Preset& preset, KnobSpec spec) {
    if (spec.target.kind != Target::Kind::option) return try_bind(trainer_, spec);
    const std::string& name = spec.target.name;
    const bool is_set = trainer_.setting(name) || trainer_.find_option(name) != nullptr;
    if (!is_set && !trainer_.may_know(preset, name)) return std::nullopt;
    const auto preset_default = std::exchange(spec.value, std::nullopt);
    auto binding = try_bind(trainer_, spec, trainer_.keeps_default(preset, name) ? preset_default : std::nullopt);
    if (binding && binding->is_assumed && trainer_.hidden_settings()) binding.reset();
    if (binding && !preset.keys_follow.empty() && !name.starts_with('-'))
      binding->knob.name = preset.keys_follow + ' ' + binding->knob.name;
    const auto file =
        preset.edits_config && trainer_.find_option(name) == nullptr ? trainer_.config_with(name) : std::nullopt;
    if (binding && file) {
      binding->spec.target = {Target::Kind::file, policies::plain_name(name), *file};
      binding->knob.name = to_string(binding->spec.target);
    }
    const bool is_factor = spec.role == Role::batch || spec.role == Role::accumulation;
    if (!binding && preset_default && is_factor) unknown_.push_back(spec);
    return binding;
  }

  Bindings of_preset(const policies::Preset& preset) {
    std::vector<std::string> specs;
    for (const auto& knob : preset.knobs) {
      if (auto spec = trainer_.expand(knob, true)) specs.push_back(std::move(*spec));
    }
    for (const auto& keyword : preset.keywords) {
      const auto name = keyword.find('=') + 1;
      const auto flag = trainer_.flag_passed_as(keyword.substr(name));
      // Under Hydra, the value of a key that the command does not give is in configs that we do not read.
      if (flag && (flag->starts_with('-') || keyword.starts_with("resume=") || trainer_.setting(*flag)))
        specs.push_back(keyword.substr(0, name) + *flag);
    }
    framework(preset).amend_knobs(trainer_, specs);
    Bindings found;
    for (const auto& text : specs) {
      try {
        if (auto binding = bind_preset_knob(preset, policies::parse_knob_spec(text))) found.push_back(*binding);
      } catch (const std::invalid_argument&) {
        continue;  // A placeholder stood for something other than a number.
      }
    }
    return found;
  }

  /// Several options may each look like the batch. If their values agree they are taken for one setting. Otherwise we
  /// cannot tell which is meant, and the recognised ones are dropped.
  void drop_ambiguous(Role role, const Bindings& of_presets, Bindings& recognised) {
    std::vector<std::string> names;
    std::vector<std::optional<std::int64_t>> values;
    for (const Bindings* bindings : {&of_presets, &std::as_const(recognised)}) {
      for (const auto& binding : *bindings) {
        if (binding.knob.role != role || !binding.given) continue;
        names.push_back(binding.knob.name);
        values.push_back(binding.knob.value);
      }
    }
    if (std::ranges::all_of(values, [&](const auto& value) { return value == values.front(); })) return;
    std::erase_if(recognised, [&](const Binding& binding) { return binding.knob.role == role; });
    if (has_role(of_presets, role)) return;
    unclear_.emplace_back(
        role, fmt::format("any of {0} may be the {1}, so none of them will be changed; name it with --knob {1}=OPTION",
                          fmt::join(names, ", "), to_string(role)));
  }

  Bindings detect_knobs() {
    Bindings found;
    for (const auto* preset : trainer_.presets()) {
      for (auto& binding : of_preset(*preset)) {
        if (same_target(found, binding.spec.target) == nullptr) found.push_back(std::move(binding));
      }
    }
    Bindings recognised = recognise_given(trainer_);
    std::erase_if(recognised, [&](const Binding& binding) {
      const bool automatic = binding.spec.target.kind == Target::Kind::automatic;
      return same_target(found, binding.spec.target) != nullptr || (automatic && has_role(found, binding.knob.role));
    });
    for (const Role role : {Role::batch, Role::accumulation}) drop_ambiguous(role, found, recognised);
    for (auto& binding : recognised) {
      const Role role = binding.knob.role;
      // The script has an option of its own for this, so the framework's default does not apply.
      if (role == Role::batch || role == Role::accumulation || role == Role::loader_workers) {
        std::erase_if(found, [&](const Binding& other) { return other.knob.role == role && !other.given; });
      }
      found.push_back(std::move(binding));
    }
    for (const Role role : {Role::batch, Role::accumulation, Role::eval_batch, Role::loader_workers, Role::resume}) {
      const auto is_unclear = [&](const auto& entry) { return entry.first == role; };
      if (std::ranges::any_of(unclear_, is_unclear)) continue;
      auto configured = has_role(found, role) ? std::nullopt : recognise_configured(trainer_, role);
      if (configured) found.push_back(std::move(*configured));
      auto declared = has_role(found, role) ? std::nullopt : recognise_declared(trainer_, role);
      if (declared) found.push_back(std::move(*declared));
    }
    std::erase_if(found, [&](const Binding& binding) { return is_useless(binding); });
    return found;
  }

  /// Whether a change of the knob would do nothing, or stop the trainer from resuming.
  [[nodiscard]] bool is_useless(const Binding& binding) const {
    switch (binding.knob.role) {
      case Role::ranks:
        return !binding.follows_ranks && (!can_resume_on_fewer_ranks(trainer_) || trainer_.nodes() != 1);
      case Role::batch:
        // GradCache works through the batch in chunks of its own, which are what takes memory.
        return trainer_.is_on("--grad_cache");
      case Role::accumulation:
        // DeepSpeed's figure overrides the script's.
        return policies::parse_integer(trainer_.accelerate_setting("deepspeed_config.gradient_accumulation_steps"))
            .has_value();
      case Role::loader_workers:
        // The saved state of a StatefulDataLoader loads only with the same number of workers.
        return trainer_.source_matches("StatefulDataLoader|use_stateful_dataloader");
      default:
        return false;
    }
  }

  /// Binds one --knob of the user's, filling in what a detected knob with the same target knows. Returns nothing if the
  /// option's default may be overridden where we cannot see it, which earns a warning rather than an error.
  std::optional<Binding> bind_user_spec(const std::string& text, const Bindings& detected) try {
    KnobSpec spec = policies::parse_knob_spec(text);
    std::optional<std::int64_t> known_default;
    if (const Binding* known = same_target(detected, spec.target); known != nullptr && known->knob.role == spec.role) {
      if (!known->given && !known->is_assumed) known_default = known->knob.value;
      if (!spec.value) spec.value = known->spec.value;
      if (!spec.first) spec.first = known->spec.first;
      if (!spec.changes_results) spec.changes_results = known->spec.changes_results;
      if (!spec.on) spec.on = known->spec.on;
      if (spec.from.empty()) spec.from = known->spec.from;
    }
    if (spec.role == Role::loader_workers && !spec.first) spec.first = spec.floor.value_or(0);
    const Declaration* const declared = trainer_.declared(trainer_.declared_flag(spec.target.name).value_or(""));
    const bool has_default =
        spec.target.kind == Target::Kind::option && declared != nullptr && declared->default_number();
    if (has_default && trainer_.hidden_settings() && !try_bind(trainer_, spec, known_default)) {
      unknown_.push_back(spec);
      return std::nullopt;
    }
    return bind(trainer_, std::move(spec), known_default);
  } catch (const std::invalid_argument& error) {
    throw Error(fmt::format("knob '{}': {}", text, error.what()),
                "the form is ROLE=FLAG[,first=N][,floor=N], as in --knob cap=--max-spans,first=200");
  } catch (const Error& error) {
    throw Error(fmt::format("knob '{}': {}", text, error.what()), error.hint());
  }

  Bindings bind_user_specs(const std::vector<std::string>& specs, const Bindings& detected) {
    Bindings from_user;
    for (const auto& text : specs) {
      auto binding = bind_user_spec(text, detected);
      if (!binding) continue;
      // A flag overrides the config file, which came before it.
      std::erase_if(from_user, [&](const Binding& earlier) {
        return earlier.knob.name == binding->knob.name ||
               (earlier.knob.role == Role::resume && binding->knob.role == Role::resume);
      });
      from_user.push_back(std::move(*binding));
    }
    for (const auto& [role, warning] : unclear_) {
      if (!has_role(from_user, role)) warnings_.push_back(warning);
    }
    return from_user;
  }

  const Trainer& trainer_;
  std::vector<std::string>& warnings_;
  std::vector<KnobSpec> unknown_;                      ///< Knobs whose present value is not known.
  std::vector<std::pair<Role, std::string>> unclear_;  ///< Warnings that hold unless the user names a knob of the role.
};

}  // namespace

std::vector<Binding> find_bindings(const Trainer& trainer, const std::vector<std::string>& specs,
                                   std::vector<std::string>* left_out) {
  std::vector<std::string> warnings = trainer.warnings();
  Bindings bindings = Finder(trainer, warnings).find(specs);
  if (left_out != nullptr) *left_out = std::move(warnings);
  return bindings;
}

bool can_resume_on_fewer_ranks(const Trainer& trainer) {
  const bool split_model = std::ranges::any_of(trainer.line().options(), [](const policies::Option& option) {
    const std::string name = policies::plain_name(option.name);
    const bool is_degree =
        (name.find("parallel") != std::string::npos && name.find("data_parallel") == std::string::npos) ||
        name == "tp" || name == "pp" || name == "tp_size" || name == "pp_size";
    return is_degree && policies::parse_integer(option.value.value_or("")) > 1;
  });
  const std::string launched_as = trainer.accelerate_setting("distributed_type");
  const bool sharded = launched_as == "DEEPSPEED" || launched_as == "FSDP" || launched_as == "MEGATRON_LM" ||
                       trainer.has_word("deepspeed") || trainer.is_on("--use_deepspeed") || trainer.is_on("--fsdp") ||
                       trainer.is_on("--use_fsdp") || trainer.is_on("--use_distributed_optimizer") ||
                       trainer.setting("--deepspeed");
  // torchtitan's loader refuses another number of ranks, and GradCache gathers its negatives from all of them. A script
  // that shares its accumulation out among the ranks would undo our making up for them.
  const bool counts_on_ranks = trainer.has_word("torchtitan") || trainer.is_on("--grad_cache") ||
                               trainer.source_matches(R"(accum\w*\s*//?=?\s*[\w.]*world_size)");
  return !split_model && !sharded && !counts_on_ranks &&
         std::ranges::none_of(trainer.presets(), &policies::Preset::fixed_ranks);
}

}  // namespace supervise::supervisor
