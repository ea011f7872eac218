// What a command says about itself. `--help`, the man page and the shell completions are all rendered from it.
#pragma once

#include <string>
#include <vector>

namespace supervise::cli {

struct Help {
  struct Row {
    std::string term;
    std::string text;
  };
  struct Subcommand {
    std::string name;
    std::string operands;  ///< As in "DIR OUT".
    std::string summary;
  };
  struct Option {
    std::vector<std::string> names;  ///< With their dashes.
    std::string value;               ///< As in "DIR". Empty if the option takes none.
    std::string text;
    std::vector<std::string> choices;  ///< The values that a shell may offer.
    std::string group;                 ///< The heading that it stands under. The options of a group are adjacent.
  };

  /// Throws std::logic_error if no option has that name.
  Option& option(const std::string& name);
  /// Moves these options to the end, in this order, under a heading.
  void group(const std::string& heading, const std::vector<std::string>& names);
  /// Renders the output of `--help`.
  [[nodiscard]] std::string text() const;

  std::string description;
  Row usage;
  std::string note;
  std::vector<Subcommand> subcommands;
  std::vector<Row> examples;  ///< A command, and what it does.
  std::vector<Option> options;
  std::vector<Row> exit_codes;
};

}  // namespace supervise::cli
