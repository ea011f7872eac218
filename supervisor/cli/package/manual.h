// The command line as `supervise --help` describes it, and the files that are made from that.
#pragma once

#include <string>
#include <vector>

namespace supervise::manual {

/// A heading, a paragraph, or a term with its meaning.
struct Block {
  enum class Kind { heading, paragraph, entry };

  Kind kind = Kind::paragraph;
  std::string term;
  std::string text;
};

struct Option {
  std::vector<std::string> names;
  std::string value;  ///< As in "DIR". Empty for a flag.
  std::string text;
  std::vector<std::string> choices;
};

struct Command {
  std::string name;  ///< Empty for `supervise -- COMMAND`.
  std::string summary;
  std::vector<Block> help;
  std::vector<Option> options;
};

struct Manual {
  std::string version;
  Command main;
  std::vector<Command> subcommands;
};

/// Runs the program. Throws if its help has no options or no subcommands, as when its layout has changed.
Manual read_manual(const std::string& program);

std::string man_page(const Manual& manual);
std::string bash_completions(const Manual& manual);
std::string zsh_completions(const Manual& manual);
std::string fish_completions(const Manual& manual);

/// `text` with every `from` replaced.
std::string replaced(std::string text, const std::string& from, const std::string& to);

}  // namespace supervise::manual
