#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "policies/knobs/command_line.h"
#include "policies/presets/preset.h"
#include "supervise/options.h"
#include "supervisor/agent/wrap/declarations.h"
#include "supervisor/agent/wrap/files/document.h"
#include "supervisor/protocol/observation.h"

namespace supervise::supervisor {

/// An RE2 pattern for a statement that imports our Python package, alone or in a list.
inline constexpr const char* import_of_supervise = R"(\b(?:from +|import +(?:[\w.]+(?: +as +\w+)? *, *)*)supervise\b)";

/// What can be told of a trainer from its command, its script and its config files, and from what the hook has seen of
/// it, if it has run.
class Trainer {
 public:
  /// Throws Error for an unknown preset.
  Trainer(std::vector<std::string> command, const Options& options, std::optional<Invocation> seen = {});

  [[nodiscard]] const std::optional<Invocation>& seen() const { return seen_; }
  /// Whether the declarations are those of its real parser, with the values that it came to.
  [[nodiscard]] bool has_seen_parser() const { return seen_ && !seen_->options.empty(); }
  [[nodiscard]] const policies::CommandLine& line() const { return line_; }
  [[nodiscard]] const std::vector<const policies::Preset*>& presets() const { return presets_; }
  [[nodiscard]] bool uses(std::string_view preset) const;
  /// The lone argument that holds all its options, as it was typed. No flag may be added beside it.
  [[nodiscard]] const std::optional<std::string>& sole_file() const { return sole_file_; }
  [[nodiscard]] const std::vector<Document>& configs() const { return configs_; }
  /// The name, as it was typed, of the config that sets this option or, if that holds all options, would.
  [[nodiscard]] std::optional<std::string> config_with(std::string_view option) const;
  /// The small YAML, JSON and TOML files among the trainer's arguments.
  [[nodiscard]] std::vector<std::string> named_config_files() const;
  /// A config file as it was when first asked for, which is at start-up, so that a later edit of it cannot make a
  /// restart fail. Throws Error.
  [[nodiscard]] const Document& document(const std::string& file) const;
  /// Says why a preset that matches the trainer is not used.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }
  /// The path as it reads from our working directory.
  [[nodiscard]] std::filesystem::path locate(const std::string& path) const;

  /// The option in the command, also under another flag that the script declares for it. Null if there is none.
  [[nodiscard]] const policies::Option* find_option(std::string_view name) const;
  /// An option's value, from the command or else from a config file. A switch has an empty one, and "$" stands for one
  /// that a shell or an interpolation works out.
  [[nodiscard]] std::optional<std::string> setting(std::string_view option) const;
  [[nodiscard]] std::optional<std::int64_t> number(std::string_view option) const;
  [[nodiscard]] bool is_on(std::string_view option) const;
  [[nodiscard]] std::optional<std::string> environment(const std::string& name) const;
  /// A key of the file that `accelerate launch` is given. Empty if there is none.
  [[nodiscard]] std::string accelerate_setting(const std::string& key) const;
  /// Names a place that we do not read and where options may be set, such as a shell script or an unknown config. If
  /// there is one, no default value can be trusted.
  [[nodiscard]] std::optional<std::string> hidden_settings() const;
  /// Whether the RE2 pattern is in the script, or in a `name=value` of the command or a config that is not turned off.
  [[nodiscard]] bool mentions(const std::string& pattern) const;
  /// Fills in the placeholders of a preset's text, or gives nothing if one has no value.
  [[nodiscard]] std::optional<std::string> expand(std::string_view text, bool for_knob_spec) const;

  /// The ranks that -n asks for.
  [[nodiscard]] std::optional<int> supervised_ranks() const { return supervised_ranks_; }
  /// The ranks on one node that -n or a launcher's option asks for.
  [[nodiscard]] std::optional<std::int64_t> local_ranks() const;
  /// Nothing if a launcher's option gives them in a form that is not a number.
  [[nodiscard]] std::optional<std::int64_t> nodes() const;
  [[nodiscard]] bool has_word(std::string_view part) const;

  /// Whether the command runs a shell script, even one that only forwards to Python.
  [[nodiscard]] bool has_shell_script() const { return is_shell_script_ || !shell_source_.empty(); }
  /// Whether the command, or the shell script that it runs, sets PYTHONPATH.
  [[nodiscard]] bool sets_python_path() const;
  [[nodiscard]] const std::string& source() const { return source_; }
  [[nodiscard]] bool source_has(std::string_view text) const { return source_.find(text) != std::string::npos; }
  [[nodiscard]] bool source_matches(const std::string& pattern) const;
  [[nodiscard]] const std::vector<Declaration>& declarations() const { return declarations_; }
  /// Null if the script does not declare exactly this flag.
  [[nodiscard]] const Declaration* declared(std::string_view flag) const;
  /// Whether the script itself is seen to use the option's value.
  [[nodiscard]] bool reads(const Declaration& declaration) const;
  /// The flag as the script spells it, with dashes or with underscores. Nothing if it does not declare it.
  [[nodiscard]] std::optional<std::string> declared_flag(std::string_view name) const;
  /// Nothing if it is not a plain number, or if something that we cannot see may replace it.
  [[nodiscard]] std::optional<std::int64_t> declared_default(std::string_view flag) const;
  /// The value of the global variable that the flag sets, in a script whose options are its variables.
  [[nodiscard]] std::optional<std::int64_t> variable_default(std::string_view flag) const;
  /// Whether the option is known to have its framework's default when the command does not give it.
  [[nodiscard]] bool keeps_default(const policies::Preset& preset, std::string_view option) const;
  /// `--x`, if the script declares that and has `keyword=args.x`. Under Hydra, the key `x` for `keyword=cfg.x`.
  [[nodiscard]] std::optional<std::string> flag_passed_as(std::string_view keyword) const;
  /// False if the script parses its own flags, not the preset's framework, and this is not among them.
  [[nodiscard]] bool may_know(const policies::Preset& preset, std::string_view option) const;

 private:
  [[nodiscard]] bool has_marker_of(const policies::Preset& preset) const;
  [[nodiscard]] bool has_parser_of(const policies::Preset& preset) const;
  /// Whether the script gives what matches the pattern a value that is not made from `name`.
  [[nodiscard]] bool assigns(const std::string& pattern, const std::string& name) const;
  [[nodiscard]] bool overrides(const Declaration& declaration) const;
  [[nodiscard]] std::optional<std::string> unread_config() const;
  void read_script();
  void look_behind_shell_script();
  void choose_presets(const std::string& names);
  void read_configs();

  policies::CommandLine line_;
  std::optional<int> supervised_ranks_;
  Cluster cluster_;
  std::optional<Invocation> seen_;
  std::shared_ptr<std::vector<policies::Preset>> known_presets_;
  std::string source_;  ///< Without the lines that are only comments.
  std::string
      shell_source_;  ///< Of a shell script. If it only hands its arguments to a Python script, source_ is that one's.
  bool is_shell_script_ = false;
  std::vector<Declaration> declarations_;
  std::vector<const policies::Preset*> presets_;
  std::optional<std::string> sole_file_;
  std::vector<Document> configs_;          ///< A later one overrides an earlier one.
  std::vector<std::string> config_files_;  ///< Their names, as they were typed.
  mutable std::map<std::string, Document> documents_;
  std::vector<std::string> warnings_;
};

/// True for "true", "yes", "on" and "1", false for their opposites, "none" and "null", in any case.
std::optional<bool> parse_truth(std::string_view text);

/// What follows the name in `NAME=VALUE`, or else the whole word.
inline std::string value_in(const std::string& word) { return word.substr(word.find('=') + 1); }

}  // namespace supervise::supervisor
