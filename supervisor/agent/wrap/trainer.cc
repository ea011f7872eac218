#include "supervisor/agent/wrap/trainer.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "policies/knobs/knob_spec.h"
#include "policies/knobs/recognise.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/base/config/preset_files.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using policies::Preset;

bool is_config_name(const fs::path& path) {
  return path.extension() == ".json" || path.extension() == ".yaml" || path.extension() == ".yml";
}

/// Whether a config takes more of its settings from other files.
bool has_includes(const Document& config) {
  return std::ranges::any_of(config.entries(), [](const auto& entry) {
    return RE2::FullMatch(entry.first, R"((?i)(defaults|_base_|includes?|extends)(\..*)?)");
  });
}

/// In a placeholder, an option has a dash or a dot in it, and what has neither is the default.
bool names_option(std::string_view word) {
  return word.starts_with('-') || (word.size() > 1 && word.find('.') != std::string_view::npos);
}

}  // namespace

Trainer::Trainer(std::vector<std::string> command, const Options& options, std::optional<Invocation> seen)
    : line_(std::move(command)), supervised_ranks_(options.ranks), cluster_(options.cluster), seen_(std::move(seen)) {
  read_script();
  if (policies::plain_name(options.preset) == "none") return;
  known_presets_ = std::make_shared<std::vector<Preset>>(known_presets());
  choose_presets(options.preset);
  try {
    read_configs();
  } catch (const Error& error) {
    // The trainer may understand a config that we cannot parse. That config could override the preset's defaults, so a
    // preset that was only detected is dropped. For one that the user named, it is an error.
    if (!options.preset.empty()) throw;
    warnings_.push_back(fmt::format("the preset {} is not used: {}", presets_.front()->name, error.what()));
    presets_.clear();
    configs_.clear();
    config_files_.clear();
    sole_file_.reset();
  }
  // Add-on presets are detected last, because their markers may be in the config files.
  const bool is_under_hydra = seen_ && !seen_->config.empty();
  for (const auto& preset : *known_presets_) {
    const bool matches = has_marker_of(preset) || (is_under_hydra && preset.name == "hydra");
    if (preset.is_add_on && matches && !uses(preset.name)) presets_.push_back(&preset);
  }
  if (std::ranges::any_of(presets_, &Preset::joins_values)) line_.join_values();
  for (const Preset* preset : presets_) {
    if (!preset->keys_follow.empty()) line_.put_keys_after(preset->keys_follow);
  }
}

bool Trainer::uses(std::string_view preset) const { return std::ranges::count(presets_, preset, &Preset::name) > 0; }

bool Trainer::has_marker_of(const Preset& preset) const {
  return std::ranges::any_of(preset.markers, [&](const policies::Marker& marker) {
    return line_.script().find(marker.script) != std::string::npos &&
           std::ranges::all_of(policies::split(marker.source, '&'),
                               [&](const auto& text) { return source_has(text); }) &&
           (marker.option.empty() || is_on(marker.option));
  });
}

void Trainer::choose_presets(const std::string& names) {
  const auto choose = [&](const Preset& preset) {
    if (!uses(preset.name)) presets_.push_back(&preset);
  };
  std::vector<std::string> chosen = policies::split(names, ',');
  for (std::string& given : chosen) {
    if (!is_preset_file(given)) continue;
    const Preset read = read_preset(given);
    std::erase_if(*known_presets_, [&](const Preset& other) { return other.name == read.name; });
    given = known_presets_->emplace_back(read).name;
  }
  for (const auto& given : chosen) {
    const std::string name = policies::plain_name(given);
    if (name.empty()) continue;
    const Preset* found = nullptr;
    for (const auto& preset : *known_presets_) {
      const bool own_options = std::ranges::any_of(preset.knobs, [&](std::string_view knob) {
        return line_.find(knob.substr(0, knob.find(',')).substr(knob.find('=') + 1)) != nullptr;
      });
      if (preset.name != name) continue;
      found = &preset;
      if (has_marker_of(preset) || own_options) break;
    }
    if (found == nullptr) {
      throw Error(fmt::format("there is no preset named '{}'", given),
                  policies::suggest(given, preset_names(*known_presets_)));
    }
    choose(*found);
  }
  for (const auto& preset : *known_presets_) {
    if (presets_.empty() && has_marker_of(preset)) choose(preset);
  }
}

void Trainer::read_configs() {
  const auto arguments = line_.arguments();
  std::vector<std::string> files;
  for (const Preset* preset : presets_) {
    if (preset->takes_sole_file && arguments.size() == 1 && is_config_name(arguments[0])) {
      sole_file_ = files.emplace_back(arguments[0]);
    }
    const auto first = std::ranges::find_if(arguments, [](const fs::path& word) { return is_config_name(word); });
    if (preset->config_argument && first != arguments.end() && is_file(locate(*first)))
      sole_file_ = files.emplace_back(*first);
    for (const auto& config : preset->configs) {
      for (const auto& option : line_.options()) {
        if (option.name == config && option.value) files.push_back(*option.value);
      }
      const auto file = config.starts_with('-') ? std::nullopt : expand(config, false);
      if (file) files.push_back(*file);
    }
  }
  for (const auto& file : files) {
    if (!is_config_name(file) || !is_file(locate(file))) continue;
    configs_.push_back(document(file));
    config_files_.push_back(file);
  }
}

std::optional<std::string> Trainer::config_with(std::string_view option) const {
  for (std::size_t i = configs_.size(); i-- > 0;) {
    if (configs_[i].get(policies::plain_name(option))) return config_files_[i];
  }
  const bool holds_all = std::ranges::any_of(presets_, &Preset::config_argument);
  return holds_all ? sole_file_ : std::nullopt;
}

std::vector<std::string> Trainer::named_config_files() const {
  constexpr std::uintmax_t max_config_size = 256 << 10;  // A larger file is data.
  std::vector<std::string> files;
  for (const auto& argument : line_.arguments()) {
    const std::string file = value_in(argument);
    std::error_code absent;
    const bool is_small = has_config_extension(file) && fs::file_size(locate(file), absent) <= max_config_size;
    if (is_small && std::ranges::count(files, file) == 0) files.push_back(file);
  }
  return files;
}

const Document& Trainer::document(const std::string& file) const {
  return documents_.try_emplace(locate(file).lexically_normal().string(), locate(file)).first->second;
}

std::optional<std::string> Trainer::unread_config() const {
  static const RE2 config_only(R"((?i).*\.(ya?ml|toml|gin|cfg|ini|jsonnet))");
  static const RE2 data_too(R"((?i).*\.(json|py))");
  // Hydra is given the name of a config without its folder and extension.
  const auto is_read = [&](const std::string& name) {
    return std::ranges::any_of(config_files_, [&](const fs::path& file) {
      return file == name || file.filename() == name || file.stem() == name;
    });
  };
  const auto sets_no_knob = [&](const std::string& option) {
    return std::ranges::any_of(presets_,
                               [&](const Preset* each) { return std::ranges::count(each->not_configs, option) > 0; });
  };
  if (sets_no_knob("*")) return std::nullopt;
  for (const auto& option : line_.options()) {
    if (sets_no_knob(option.name)) continue;
    std::string value = option.value.value_or("");
    const std::string name = policies::plain_name(option.name);
    if (option.of_launcher || value.empty() || name.starts_with("deepspeed") || name.starts_with("fsdp")) continue;
    const bool is_config =
        RE2::FullMatch(value, config_only) || policies::names_config(name) || (name == "config_name" && uses("hydra"));
    if (is_config && !is_read(value)) return value;
  }
  for (const auto& word : line_.positionals()) {
    if ((RE2::FullMatch(word, config_only) || RE2::FullMatch(word, data_too)) && !is_read(word)) return word;
  }
  for (std::size_t i = 0; i < configs_.size(); ++i) {
    if (has_includes(configs_[i])) return "a file that " + config_files_[i] + " includes";
  }
  return std::nullopt;
}

std::string Trainer::accelerate_setting(const std::string& key) const try {
  const auto* const file = line_.find("--config_file");
  if (file == nullptr || !file->of_launcher || !file->value || !is_file(locate(*file->value))) return "";
  return Document(locate(*file->value)).get(key).value_or("");
} catch (const Error&) {
  return "";  // accelerate will say what is wrong with it.
}

bool Trainer::mentions(const std::string& pattern) const {
  const RE2 wanted(pattern, RE2::Latin1);
  const auto is_in = [&](const std::string& name, const std::string& value) {
    // A value of 1.0 is how options such as limit_train_batches are turned off. Of a path only the file name is
    // matched, since its folders say nothing about the model.
    const bool is_off = parse_truth(value) == false || value == "1.0";
    return !is_off && RE2::PartialMatch(name + "=" + value.substr(value.rfind('/') + 1), wanted);
  };
  for (const auto& option : line_.options()) {
    if (is_in(option.name, option.value.value_or("true"))) return true;
  }
  for (const auto& [file, config] : documents_) {
    for (const auto& [key, value] : config.entries()) {
      if (is_in(key, value)) return true;
    }
  }
  return RE2::PartialMatch(source_, wanted) || RE2::PartialMatch(fs::path(line_.script()).filename().string(), wanted);
}

fs::path Trainer::locate(const std::string& path) const {
  return (seen_ && seen_->inside ? seen_->directory : fs::path(line_.directory().value_or(""))) / path;
}

std::optional<std::string> Trainer::setting(std::string_view option) const {
  if (const auto* given = line_.find(option)) {
    if (!given->literal) return "$";
    return given->value.value_or("");
  }
  if (seen_ && seen_->config.contains(std::string(option))) {
    const auto value = seen_->config.at(std::string(option));
    return value ? std::optional(std::to_string(*value)) : std::nullopt;
  }
  const std::string key = policies::plain_name(option);
  for (const auto& config : std::views::reverse(configs_)) {
    for (const auto& name : {key, "fit." + key}) {
      if (auto value = config.get(name); value && value != "null") return value->starts_with("${") ? "$" : *value;
    }
  }
  return std::nullopt;
}

std::optional<std::int64_t> Trainer::number(std::string_view option) const {
  return policies::parse_integer(setting(option).value_or(""));
}

bool Trainer::is_on(std::string_view option) const {
  const auto value = setting(option);
  return value && parse_truth(*value).value_or(true);
}

std::optional<std::string> Trainer::environment(const std::string& name) const {
  for (const auto& option : std::views::reverse(line_.options())) {
    if (option.of_launcher && option.name == name) return option.value;
  }
  const char* const value = std::getenv(name.c_str());
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

std::optional<std::string> Trainer::expand(std::string_view text, bool for_knob_spec) const {
  const auto open = text.find('{');
  if (open == std::string_view::npos) return std::string(text);
  const auto close = text.find('}', open);
  for (const auto& word : policies::split(text.substr(open + 1, close - open - 1), '|')) {
    const auto value = names_option(word) ? setting(word) : word;
    if (value == "$") return std::nullopt;
    if (!value || value->empty()) continue;
    const auto rest = expand(text.substr(close + 1), for_knob_spec);
    if (!rest) return std::nullopt;
    return std::string(text.substr(0, open)) + (for_knob_spec ? policies::escape_for_knob_spec(*value) : *value) +
           *rest;
  }
  return std::nullopt;
}

std::optional<std::int64_t> Trainer::local_ranks() const {
  if (supervised_ranks_) return supervised_ranks_;
  if (seen_ && seen_->inside && seen_->ranks > 1) return seen_->ranks;
  for (const auto* name : {"--nproc_per_node", "--nproc", "--num_processes", "--num_gpus"}) {
    const auto* option = line_.find(name);
    if (option != nullptr && option->of_launcher) return number(name);
  }
  return std::nullopt;
}

std::optional<std::int64_t> Trainer::nodes() const {
  // With -n the supervisors start all ranks, whatever the command says. An elastic run has no fixed number of nodes.
  if (supervised_ranks_ && cluster_.nodes > 1)
    return cluster_.min_nodes.value_or(*cluster_.nodes) == cluster_.nodes ? cluster_.nodes : std::nullopt;
  for (const auto* name : {"--nnodes", "--num_machines", "--num_nodes", "--trainer.num_nodes"}) {
    if (setting(name)) return number(name);
  }
  return setting("--hostfile") ? std::nullopt : std::optional<std::int64_t>(1);
}

bool Trainer::has_word(std::string_view part) const {
  return std::ranges::any_of(line_.words(), [&](const std::string& word) {
    return policies::plain_name(word.substr(word.rfind('/') + 1)).starts_with(part);
  });
}

std::optional<bool> parse_truth(std::string_view text) {
  const std::string word = policies::lower_case(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0" || word == "none" || word == "null") return false;
  return std::nullopt;
}

}  // namespace supervise::supervisor
