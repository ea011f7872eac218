#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "policies/knobs/shell.h"

namespace supervise::policies {

/// `--x 8`, `--x=8`, `--x`, `-x8`, `a.b=8`, `+a.b=8` or `a.b 8`.
struct Option {
  std::string name;  ///< As it was typed.
  std::optional<std::string> value;
  bool literal = true;         ///< False if a shell works out the value.
  bool of_launcher = false;    ///< It stands before the trainer's script, as torchrun's options and env's variables do.
  std::size_t word = 0;        ///< Where its name is.
  bool value_follows = false;  ///< The value is the next word.
};

/// A trainer's command, seen through launchers and `bash -c`. It reads as it was given, whatever edits are made; they
/// show only in edited().
class CommandLine {
 public:
  explicit CommandLine(std::vector<std::string> command);

  [[nodiscard]] const std::vector<Option>& options() const { return options_; }
  /// The last option of this name, with dashes or underscores. Null if there is none.
  [[nodiscard]] const Option* find(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> words() const;
  /// The script, module or program that trains, and the words after it.
  [[nodiscard]] std::string script() const;
  [[nodiscard]] std::vector<std::string> arguments() const;
  /// The arguments that are neither options nor their values.
  [[nodiscard]] std::vector<std::string> positionals() const;
  /// Whether an argument such as `$ARGS` or `@args.txt` may stand for more options.
  [[nodiscard]] bool has_expanded_arguments() const;
  /// Whether the trainer is given `key=value` arguments and no flag.
  [[nodiscard]] bool has_only_assignments() const;
  /// Where a shell string changes to before it trains: empty if it stays, and nothing if only the shell can tell.
  [[nodiscard]] const std::optional<std::string>& directory() const { return directory_; }
  /// False for a shell string too involved to edit safely, which then shows no options.
  [[nodiscard]] bool editable() const { return !words_.empty(); }

  /// Makes an added flag be `--x=8`, which it otherwise is only if most of the trainer's flags are.
  void join_values() { joins_values_ = true; }
  /// Makes an added `a.b=8` stand behind this flag.
  void put_keys_after(std::string flag) { keys_follow_ = std::move(flag); }
  /// Gives each option of this name the value, or adds the option, spelled like its neighbours, if there is none.
  /// A switch takes no value.
  void set(std::string_view name, const std::optional<std::string>& value);
  void remove(std::string_view name);
  /// Replaces a word, or the value in it, that is exactly `from`. Returns whether there was one.
  bool replace(std::string_view from, const std::string& to);
  [[nodiscard]] std::vector<std::string> edited() const;

 private:
  void look_into_shell();
  void find_script();
  void find_options();
  [[nodiscard]] bool is_positional(std::size_t word) const;
  /// The words for an option that has no value in the command.
  [[nodiscard]] std::vector<std::string> spell(const std::string& name, const std::string& value) const;
  void set(const Option& option, const std::string& value);

  std::vector<std::string> command_;
  std::optional<std::size_t> shell_string_;  ///< The element of `command_` that `words_` come from.
  std::vector<ShellWord> words_;
  std::size_t script_ = 0;
  std::optional<std::string> directory_ = "";
  std::vector<Option> options_;
  bool joins_values_ = false;
  std::string keys_follow_;
  std::map<std::size_t, std::vector<std::string>> replacements_;  ///< By word.
  std::vector<std::string> additions_;
};

}  // namespace supervise::policies
