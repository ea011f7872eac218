#include "supervisor/base/config/preset_files.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <functional>
#include <map>
#include <stdexcept>

#include "policies/knobs/knob_spec.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/base/config/text_file.h"
#include "supervisor/base/config/toml.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

using policies::Preset;
using KeyReaders = std::map<std::string, std::function<void(const toml::node&)>, std::less<>>;

constexpr std::size_t max_preset_bytes = 256 << 10;

[[noreturn]] void refuse_node(const toml::node& node, const std::string& problem) {
  throw std::invalid_argument(fmt::format("line {}: {}", node.source().begin.line, problem));
}

template <typename T>
auto scalar_into(T& field, const char* expected) {
  return [&field, expected](const toml::node& node) {
    const auto value = node.value_exact<T>();
    if (!value) refuse_node(node, fmt::format("expected {}", expected));
    field = *value;
  };
}

auto into(std::string& field) { return scalar_into(field, "a text"); }
auto into(bool& field) { return scalar_into(field, "true or false"); }

void read_keys(const toml::node& node, const KeyReaders& readers) {
  if (!node.is_table()) refuse_node(node, "expected a table");
  for (const auto& [key, value] : *node.as_table()) {
    if (const auto reader = readers.find(key.str()); reader != readers.end()) {
      reader->second(value);
      continue;
    }
    std::vector<std::string> known;
    for (const auto& [name, unused] : readers) known.push_back(name);
    refuse_node(value, fmt::format("there is no key '{}'; {}", key.str(), policies::suggest(key.str(), known)));
  }
}

template <typename T>
auto list_into(std::vector<T>& list, auto read_item) {
  return [&list, read_item](const toml::node& node) {
    if (!node.is_array()) refuse_node(node, "expected a list");
    for (const toml::node& item : *node.as_array()) read_item(item, list.emplace_back());
  };
}

auto into(std::vector<std::string>& list) {
  return list_into(list, [](const toml::node& item, std::string& text) { into(text)(item); });
}

auto into(policies::Fidelity& fidelity) {
  return [&fidelity](const toml::node& node) {
    read_keys(node, {{"text", into(fidelity.text)}, {"is_promise", into(fidelity.is_promise)}});
  };
}

void read_marker(const toml::node& node, policies::Marker& marker) {
  read_keys(node, {{"script", into(marker.script)}, {"source", into(marker.source)}, {"option", into(marker.option)}});
  if ((marker.script + marker.source + marker.option).empty())
    refuse_node(node, "this marker would match every trainer");
}

void read_caveat(const toml::node& node, policies::Caveat& caveat) {
  std::string role;
  read_keys(node, {{"role", into(role)}, {"mentions", into(caveat.mentions)}, {"text", into(caveat.text)}});
  const auto known = parse_role(role);
  if (!known || caveat.text.empty()) refuse_node(node, "a caveat needs a text, and a role such as \"batch\"");
  caveat.role = *known;
}

Preset parse_preset(const std::string& text) {
  Preset preset;
  read_keys(parse_toml(text), {{"name", into(preset.name)},
                               {"priority", scalar_into(preset.priority, "a whole number")},
                               {"builds_on", into(preset.builds_on)},
                               {"is_add_on", into(preset.is_add_on)},
                               {"markers", list_into(preset.markers, read_marker)},
                               {"parsers", into(preset.parsers)},
                               {"knobs", into(preset.knobs)},
                               {"keywords", into(preset.keywords)},
                               {"caveats", list_into(preset.caveats, read_caveat)},
                               {"configs", into(preset.configs)},
                               {"not_configs", into(preset.not_configs)},
                               {"takes_sole_file", into(preset.takes_sole_file)},
                               {"config_argument", into(preset.config_argument)},
                               {"edits_config", into(preset.edits_config)},
                               {"options_are_variables", into(preset.options_are_variables)},
                               {"joins_values", into(preset.joins_values)},
                               {"keys_follow", into(preset.keys_follow)},
                               {"needs", into(preset.needs)},
                               {"dropped_on_resume", into(preset.dropped_on_resume)},
                               {"tracker", into(preset.tracker)},
                               {"fidelity", into(preset.fidelity)},
                               {"fidelity_after_change", into(preset.fidelity_after_change)},
                               {"fixed_ranks", into(preset.fixed_ranks)},
                               {"needs_a_loader_worker", into(preset.needs_a_loader_worker)}});
  return preset;
}

void inherit(Preset& preset, const std::vector<Preset>& bases) {
  if (preset.builds_on.empty()) return;
  const auto base = std::ranges::find(bases, preset.builds_on, &Preset::name);
  if (base == bases.end())
    throw std::invalid_argument(fmt::format("there is no preset '{}' to build on", preset.builds_on));
  if (preset.needs.empty()) preset.needs = base->needs;
  if (preset.fidelity.empty()) preset.fidelity = base->fidelity;
}

/// A mistake in a knob would otherwise only leave that knob out.
void validate_texts(const Preset& preset) {
  for (std::string knob : preset.knobs) {
    RE2::GlobalReplace(&knob, R"(\{[^{}]+\})", "1");
    try {
      if (knob.find('{') != std::string::npos) throw std::invalid_argument("a placeholder is not closed");
      policies::parse_knob_spec(knob);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("knob '{}': {}", knob, error.what()));
    }
  }
  for (const std::string& config : preset.configs) {
    if (!RE2::FullMatch(config, R"((?:[^{}]|\{[^{}]+\})*)"))
      throw std::invalid_argument(fmt::format("config '{}': a placeholder is not closed", config));
  }
  for (const policies::Caveat& caveat : preset.caveats) {
    if (const RE2 pattern(caveat.mentions, RE2::Quiet); !pattern.ok())
      throw std::invalid_argument(fmt::format("mentions '{}': {}", caveat.mentions, pattern.error()));
  }
}

void put_specific_first(std::vector<Preset>& presets) {
  std::ranges::stable_sort(presets, {}, [](const Preset& each) { return std::pair(each.is_add_on, -each.priority); });
}

}  // namespace

const std::vector<Preset>& built_in_presets() {
  static const std::vector<Preset> all = [] {
    std::vector<Preset> presets;
    for (const char* text : {
#include "presets.inc"
         })
      presets.push_back(parse_preset(text));
    for (Preset& preset : presets) inherit(preset, presets);
    put_specific_first(presets);
    return presets;
  }();
  return all;
}

Preset read_preset(const std::filesystem::path& file) {
  constexpr const char* hint = "docs/presets.md lists the keys";
  try {
    Preset preset = parse_preset(read_text_file(file, max_preset_bytes));
    preset.name = policies::plain_name(preset.name.empty() ? file.stem().string() : preset.name);
    inherit(preset, built_in_presets());
    validate_texts(preset);
    return preset;
  } catch (const toml::parse_error& error) {
    throw Error(fmt::format("{}: line {}: {}", file.string(), error.source().begin.line, error.description()), hint);
  } catch (const std::invalid_argument& error) {
    throw Error(fmt::format("{}: {}", file.string(), error.what()), hint);
  }
}

std::vector<Preset> known_presets() {
  const std::filesystem::path home = environment("HOME").value_or("/nonexistent");
  const std::string given = environment("XDG_CONFIG_HOME").value_or("");
  const std::filesystem::path folder =
      (given.empty() ? home / ".config" : std::filesystem::path(given)) / "supervise/presets";
  std::vector<std::filesystem::path> files;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    if (is_preset_file(entry.path())) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  std::vector<Preset> presets(files.size());
  std::ranges::transform(files, presets.begin(), read_preset);
  put_specific_first(presets);
  const std::vector<std::string> own = preset_names(presets);
  std::ranges::copy_if(built_in_presets(), std::back_inserter(presets),
                       [&](const Preset& each) { return std::ranges::count(own, each.name) == 0; });
  return presets;
}

std::vector<std::string> preset_names(const std::vector<Preset>& presets) {
  std::vector<std::string> names;
  for (const Preset& preset : presets) {
    if (std::ranges::count(names, preset.name) == 0) names.push_back(preset.name);
  }
  return names;
}

}  // namespace supervise::supervisor
