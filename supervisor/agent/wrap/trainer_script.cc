// What a Trainer's source tells of its options. These are hints from its text: nothing is parsed or run.
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "policies/knobs/recognise.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/trainer.h"
#include "supervisor/base/config/text_file.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

/// `trl sft` runs a script of the installed package, which lies under the same prefix as the program.
std::vector<fs::path> installed_trl_scripts(const Trainer& trainer) {
  const fs::path program = trainer.line().script();
  const auto arguments = trainer.line().arguments();
  if (program.filename() != "trl" || arguments.empty()) return {};
  std::vector<fs::path> programs{trainer.locate(program)};
  if (!program.has_parent_path()) {
    programs.clear();
    for (const fs::path folder : policies::split(trainer.environment("PATH").value_or(""), ':')) {
      programs.push_back(folder / program);
    }
  }
  std::error_code ignored;
  const auto found = std::ranges::find_if(programs, path_exists);
  if (found == programs.end()) return {};
  std::vector<fs::path> scripts;
  for (const auto& python : fs::directory_iterator(fs::canonical(*found, ignored).parent_path() / "../lib", ignored)) {
    if (!python.path().filename().string().starts_with("python")) continue;
    scripts.push_back(python.path() / "site-packages/trl/scripts" / (arguments[0] + ".py"));
  }
  return scripts;
}

std::string first_readable(const std::vector<fs::path>& files) {
  for (const auto& file : files) {
    if (!is_file(file)) continue;
    try {
      std::string text = read_text_file(file, std::size_t{1} << 20U);
      return text.find('\0') == std::string::npos ? text : "";
    } catch (const Error&) {
      return "";  // It is a program rather than a script, or one that we may only run.
    }
  }
  return "";
}

std::string read_source(const Trainer& trainer) {
  const std::string script = trainer.line().script();
  std::string module = script;
  std::ranges::replace(module, '.', '/');
  auto files = installed_trl_scripts(trainer);
  for (const auto& name : {script, module + ".py", module + "/__main__.py"}) files.push_back(trainer.locate(name));
  return first_readable(files);
}

std::string without_comments(std::string source) {
  RE2::GlobalReplace(&source, RE2(R"((?m)^[ \t]*#.*$)", RE2::Latin1), "");
  return source;
}

/// Whether these arguments in a shell script hand on all of the script's own, and can set no knob besides.
bool only_forwards(const std::string& arguments, const std::string& script) {
  static const RE2 may_set_knob(
      R"((?i)batch|accum|worker|resum|conf|freq|\$\(|`|\.(ya?ml|json|toml)|\s-[a-z]\b|-(bs|gas)\b)", RE2::Latin1);
  static const RE2 variable(R"(\$\{?([A-Za-z_]\w*))", RE2::Latin1);
  std::string literal = arguments;
  RE2::GlobalReplace(&literal, variable, "");
  if (!RE2::PartialMatch(arguments, RE2(R"(\$\{?[@*])", RE2::Latin1)) || RE2::PartialMatch(literal, may_set_knob))
    return false;
  std::string name;
  for (re2::StringPiece rest(arguments); RE2::FindAndConsume(&rest, variable, &name);) {
    if (!RE2::PartialMatch(script, RE2(fmt::format(R"((?m)^\s*{}="?\$\d"?\s*$)", name), RE2::Latin1))) return false;
  }
  return true;
}

}  // namespace

void Trainer::read_script() {
  source_ = read_source(*this);
  const auto words = line_.words();
  const auto script = std::ranges::find(words, line_.script());
  const bool follows_shell = script != words.begin() && RE2::FullMatch(*(script - 1), R"((.*/)?(ba|da|z)?sh)");
  is_shell_script_ =
      follows_shell || line_.script().ends_with(".sh") || source_matches(R"(^#![^\n]*\b(ba|da|z|k)?sh\b)");
  source_ = without_comments(source_);
  if (is_shell_script_) look_behind_shell_script();
  if (!is_shell_script_) declarations_ = find_declarations(source_);
  if (!has_seen_parser()) return;
  declarations_.clear();
  for (const auto& [flags, text] : seen_->options) {
    if (!flags.empty() && flags.front().find_first_not_of('-') != std::string::npos)
      declarations_.push_back({flags, text});
  }
}

/// Follows a script such as `torchrun --nproc_per_node=$1 train.py "${@:2}"`.
void Trainer::look_behind_shell_script() {
  static const RE2 python_file(R"(([\w./-]+\.py)\b)", RE2::Latin1);
  shell_source_ = source_;
  std::string joined = source_;
  RE2::GlobalReplace(&joined, R"(\\\r?\n)", " ");
  std::vector<std::string> named;
  std::string file;
  for (re2::StringPiece rest(joined); RE2::FindAndConsume(&rest, python_file, &file);) named.push_back(file);
  std::string arguments;
  if (named.size() != 1 || !RE2::PartialMatch(joined, RE2(R"(\.py\b([^\n;|&]*))", RE2::Latin1), &arguments)) return;
  if (!only_forwards(arguments, joined)) return;
  // A name that starts with a slash is most likely the rest of `$(dirname "$0")/train.py`.
  const fs::path beside = fs::path(line_.script()).parent_path() / fs::path(file).relative_path();
  const std::string text = first_readable({locate(file), locate(beside)});
  if (text.empty()) return;
  source_ = without_comments(text);
  is_shell_script_ = false;
}

bool Trainer::sets_python_path() const {
  const auto sets_it = [](const std::string& text) { return text.find("PYTHONPATH") != std::string::npos; };
  return sets_it(shell_source_) || std::ranges::any_of(line_.edited(), sets_it);
}

bool Trainer::source_matches(const std::string& pattern) const {
  return RE2::PartialMatch(source_, RE2(pattern, RE2::Latin1));
}

const Declaration* Trainer::declared(std::string_view flag) const {
  const auto found = std::ranges::find_if(
      declarations_, [&](const Declaration& each) { return std::ranges::count(each.flags, flag) > 0; });
  return found == declarations_.end() ? nullptr : &*found;
}

std::optional<std::string> Trainer::declared_flag(std::string_view name) const {
  std::string dashed = policies::plain_name(name);
  std::ranges::replace(dashed, '_', '-');
  for (const auto& flag : {std::string(name), "--" + policies::plain_name(name), "--" + dashed}) {
    // A script may also declare its flags in a loop, or look for them in sys.argv.
    const bool is_quoted = source_has(fmt::format("\"{}\"", flag)) || source_has(fmt::format("'{}'", flag));
    if (flag.starts_with('-') && (is_quoted || declared(flag) != nullptr)) return flag;
  }
  return std::nullopt;
}

const policies::Option* Trainer::find_option(std::string_view name) const {
  if (const auto* option = line_.find(name)) return option;
  const Declaration* const declaration = declared(declared_flag(name).value_or(""));
  if (declaration == nullptr) return nullptr;
  const auto found = std::ranges::find_if(line_.options(), [&](const policies::Option& option) {
    // argparse takes the start of a flag for the whole.
    const bool may_be_start = option.name.starts_with("--") && declared(option.name) == nullptr;
    return !option.of_launcher && std::ranges::any_of(declaration->flags, [&](const std::string& flag) {
      return flag == option.name || (may_be_start && flag.starts_with(option.name));
    });
  });
  return found == line_.options().end() ? nullptr : &*found;
}

bool Trainer::reads(const Declaration& declaration) const {
  if (declaration.keyword("read")) return true;
  // It is read from the parsed arguments, as an attribute or by its name.
  const std::string name = RE2::QuoteMeta(declaration.attribute());
  return source_matches(fmt::format(R"([\w)]\.{0}(?:[^\w(]|$)|\[["']{0}["']\])", name));
}

bool Trainer::assigns(const std::string& pattern, const std::string& name) const {
  const RE2 assignment(pattern + R"(\s*(?::[^=\n,()]*)?=([^=][^\n]*))", RE2::Latin1);
  std::string value;
  for (re2::StringPiece rest(source_); RE2::FindAndConsume(&rest, assignment, &value);) {
    if (value.find(name) == std::string::npos) return true;
  }
  return false;
}

bool Trainer::overrides(const Declaration& declaration) const {
  const std::string name = declaration.attribute();
  return assigns(R"((?:\b(?:a|args?|opts?|cfg|config|options|FLAGS)\.|set_defaults\([^)]*\b))" + RE2::QuoteMeta(name),
                 name);
}

std::optional<std::int64_t> Trainer::declared_default(std::string_view flag) const {
  const Declaration* const declaration = declared(flag);
  if (declaration == nullptr || declaration->keyword("replaced")) return std::nullopt;
  if (has_seen_parser()) return declaration->default_number();
  return hidden_settings() || overrides(*declaration) ? std::nullopt : declaration->default_number();
}

std::optional<std::int64_t> Trainer::variable_default(std::string_view flag) const {
  if (std::ranges::none_of(presets_, &policies::Preset::options_are_variables)) return std::nullopt;
  const std::string name = policies::plain_name(flag);
  // The text comes first, since the script may have changed the variable by the time that it is seen.
  const RE2 assignment(
      fmt::format(R"((?m)^{} *= *(\d{{1,6}})(?: *\* *(\d{{1,6}}))? *(?:#.*)?\r?$)", RE2::QuoteMeta(name)), RE2::Latin1);
  std::int64_t value = 0;
  std::string factor;
  if (!hidden_settings() && RE2::PartialMatch(source_, assignment, &value, &factor))
    return value * policies::parse_integer(factor).value_or(1);
  return seen_ && seen_->variables.contains(name) ? seen_->variables.at(name) : std::nullopt;
}

bool Trainer::keeps_default(const policies::Preset& preset, std::string_view option) const {
  const bool uses_parser = preset.parsers.empty() ? has_marker_of(preset) : has_parser_of(preset);
  const std::string name = policies::plain_name(option.substr(option.rfind('.') + 1));
  const std::string pattern = RE2::QuoteMeta(name);
  return uses_parser && !hidden_settings() && !assigns(R"(\b)" + pattern, name) &&
         !source_matches(pattern + R"(["']\s*:\s*\d)");
}

std::optional<std::string> Trainer::hidden_settings() const {
  if (is_shell_script_) return line_.script();
  if (line_.has_expanded_arguments()) return "arguments that only the shell or a file of arguments holds";
  if (auto file = unread_config()) return file;
  const bool has_default_config = std::ranges::any_of(declarations_, [](const Declaration& declaration) {
    return policies::names_config(declaration.long_flag()) && !declaration.defaults_to_nothing();
  });
  if (has_default_config || source_matches(R"(default_config_files|default_env)")) return "the script's default config";
  return std::nullopt;
}

std::optional<std::string> Trainer::flag_passed_as(std::string_view keyword) const {
  std::string name;
  if (uses("hydra")) {
    // Hydra refuses to override a key that its config lacks, and get() suggests that it may. `++` adds it if need be.
    const RE2 optional_key(fmt::format(R"(\b{}\s*=\s*(?:cfg|config)\.get\(["'](\w+)["'])", keyword), RE2::Latin1);
    const RE2 key(fmt::format(R"(\b{}\s*=\s*(?:cfg|config)\.([\w.]+)\s*(?:or None\s*)?[,)])", keyword), RE2::Latin1);
    if (RE2::PartialMatch(source_, optional_key, &name)) return "++" + name;
    return RE2::PartialMatch(source_, key, &name) ? std::optional(name) : std::nullopt;
  }
  const RE2 pattern(fmt::format(R"(\b{}\s*=\s*\w+\.(\w+)\s*(?:or None\s*)?[,)])", keyword), RE2::Latin1);
  return RE2::PartialMatch(source_, pattern, &name) ? declared_flag(name) : std::nullopt;
}

bool Trainer::has_parser_of(const policies::Preset& preset) const {
  return std::ranges::any_of(preset.parsers, [&](std::string_view parser) { return source_has(parser); });
}

bool Trainer::may_know(const policies::Preset& preset, std::string_view option) const {
  if (is_shell_script_ && !source_.empty() && !source_matches(R"(\$\{?[@*])")) return false;
  // A Hydra script takes no flags. Its keys are those that it passes to the framework as keywords.
  if (uses("hydra") && !preset.keywords.empty()) return !option.starts_with('-');
  if (has_parser_of(preset) || preset.config_argument || !preset.keys_follow.empty()) return true;
  if (has_seen_parser() && option.starts_with('-') && declared_flag(option)) return true;
  if (option.starts_with('-') && line_.has_only_assignments()) return false;
  const bool parses_its_own = source_has("add_argument(") && source_has("parse_args(");
  if (has_marker_of(preset) ? preset.parsers.empty() : !parses_its_own) return true;
  // It has to be there as a flag or a string: as a keyword argument it is only the framework's own name for it.
  const std::string source = policies::plain_name(source_);
  const std::string name = policies::plain_name(option);
  return std::ranges::any_of(std::array{"__{}\"", "__{}'", "\"{}\"", "'{}'"}, [&](const char* form) {
    return source.find(fmt::format(fmt::runtime(form), name)) != std::string::npos;
  });
}

}  // namespace supervise::supervisor
