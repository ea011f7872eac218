#include "supervisor/agent/wrap/rewrite.h"

#include <fmt/format.h>
#include <re2/re2.h>
#include <unistd.h>

#include "policies/knobs/spelling.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using policies::Target;

/// Each is NAME=VALUE.
std::vector<std::string> our_environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

std::string as_literal(const std::string& value) {
  const bool bare = value == "true" || value == "false" || value == "null" || policies::parse_integer(value) ||
                    (value.starts_with('[') && value.find_first_not_of("[0123456789,]") == std::string::npos);
  return bare ? value : string_literal(value);
}

/// Hydra's overrides have a grammar, in which a path such as epoch=1.ckpt must be quoted.
std::string as_hydra_value(const std::string& value) {
  if (RE2::FullMatch(value, R"([\w./+@%:-]*|\[[\d,]*\])")) return value;
  std::string quoted = value;
  RE2::GlobalReplace(&quoted, "'", R"(\\')");
  return "'" + quoted + "'";
}

class Editor {
 public:
  Editor(const Trainer& trainer, Rewrite copies)
      : trainer_(trainer), copies_(std::move(copies)), line_(trainer.line()) {}

  void apply(const Setting& setting);
  Command finish();

 private:
  void set(const Target& target, const std::optional<std::string>& value);
  void set(std::string_view option, const std::optional<std::string>& value);
  void drop(std::string_view option);
  void set_environment(const std::string& name, const std::string& value);
  void redirect(const std::string& file, const std::string& copy);

  const Trainer& trainer_;
  Rewrite copies_;
  policies::CommandLine line_;
  std::map<std::string, std::string> environment_;
  std::map<std::string, std::map<std::string, std::string>> file_edits_;  ///< By file, as it was typed, then by key.
};

void Editor::apply(const Setting& setting) {
  const auto& [action, target, value] = setting;
  if (action == Setting::Action::set) set(target, value);
  if (action == Setting::Action::remove) drop(target.name);
  if (action == Setting::Action::set_if_unset && !trainer_.environment(target.name)) environment_[target.name] = *value;
}

void Editor::set(const Target& target, const std::optional<std::string>& value) {
  switch (target.kind) {
    case Target::Kind::option:
      return set(target.name, value);
    case Target::Kind::environment:
      return set_environment(target.name, value.value_or("1"));
    case Target::Kind::file:
      file_edits_[target.file][target.name] = as_literal(value.value_or("true"));
      return;
    case Target::Kind::automatic:
      return;
  }
}

void Editor::set(std::string_view option, const std::optional<std::string>& value) {
  if (trainer_.sole_file() && line_.find(option) == nullptr) {
    return set({Target::Kind::file, policies::plain_name(option), *trainer_.sole_file()}, value);
  }
  const bool for_hydra = value && trainer_.uses("hydra") && !option.starts_with('-');
  line_.set(option, for_hydra ? as_hydra_value(*value) : value);
}

void Editor::drop(std::string_view option) {
  if (!trainer_.setting(option)) return;
  if (line_.find(option) != nullptr) return line_.remove(option);
  const auto value = *trainer_.setting(option);
  set(option, policies::parse_integer(value) || !parse_truth(value) ? "null" : "false");
}

void Editor::set_environment(const std::string& name, const std::string& value) {
  const auto* option = line_.find(name);
  if (option != nullptr && option->of_launcher && option->name == name) return line_.set(name, value);
  environment_[name] = value;
}

void Editor::redirect(const std::string& file, const std::string& copy) {
  if (line_.replace(file, copy)) return;
  for (const auto& entry : our_environment()) {
    if (value_in(entry) == file) environment_[entry.substr(0, entry.find('='))] = copy;
  }
  // A file that the sole file names, as it does DeepSpeed's.
  if (!trainer_.sole_file() || file == trainer_.sole_file()) return;
  for (const auto& [key, value] : trainer_.document(*trainer_.sole_file()).entries()) {
    if (value == file) file_edits_[*trainer_.sole_file()][key] = string_literal(copy);
  }
}

Command Editor::finish() {
  std::vector<std::string> edits;
  const auto copy = [&](const std::string& file) {
    Document document = trainer_.document(file);
    for (const auto& [key, literal] : file_edits_.at(file)) {
      document.set(key, literal);
      edits.push_back(fmt::format("{} = {} in a copy of {}", key, literal, file));
    }
    redirect(file, copies_.stand_in(trainer_.locate(file), document.text()).string());
  };
  for (const auto& edited : file_edits_) {
    if (edited.first != trainer_.sole_file()) copy(edited.first);
  }
  if (trainer_.sole_file() && file_edits_.contains(*trainer_.sole_file())) copy(*trainer_.sole_file());
  return {line_.edited(), environment_, edits};
}

}  // namespace

Rewrite::Rewrite(const Trainer& trainer, const fs::path& folder, bool dry)
    : link_tree_{.root = folder, .run_dir = folder.parent_path().parent_path(), .script = trainer.source()},
      dry_(dry) {}

fs::path Rewrite::stand_in(const fs::path& original, const std::string& text) const {
  return dry_ ? stand_in_path(original, link_tree_) : write_stand_in(original, text, link_tree_);
}

Command apply_settings(const Trainer& trainer, const std::vector<Setting>& settings, const fs::path& folder, bool dry) {
  Editor editor(trainer, Rewrite(trainer, folder, dry));
  for (const Setting& setting : settings) editor.apply(setting);
  return editor.finish();
}

std::optional<std::string> spelling_of(const Trainer& trainer, const fs::path& file) {
  auto candidates = trainer.line().words();
  for (const auto& entry : our_environment()) candidates.push_back(entry);
  if (trainer.sole_file()) candidates.push_back(file.string());
  for (const auto& word : candidates) {
    for (const auto& spelling : {word, value_in(word)}) {
      std::error_code ignored;
      if (!spelling.empty() && fs::equivalent(trainer.locate(spelling), file, ignored)) return spelling;
    }
  }
  return std::nullopt;
}

}  // namespace supervise::supervisor
