#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/cli/package/manual.h"

namespace supervise::manual {
namespace {

/// Picks how a shell completes an option's value.
std::string for_value(const Option& option, const char* folders, const char* files, const char* choices,
                      const char* nothing) {
  if (!option.choices.empty()) return fmt::format(fmt::runtime(choices), fmt::join(option.choices, " "));
  if (option.value == "DIR") return folders;
  return option.value == "FILE" || option.value == "PATH" ? files : nothing;
}

/// Whether it ends in `-- COMMAND...`.
bool runs_a_command(const Command& command) {
  return std::ranges::any_of(command.help,
                             [](const Block& block) { return block.term.find("-- COMMAND") != block.term.npos; });
}

std::string subcommand_names(const Manual& manual) {
  std::string names;
  for (const Command& command : manual.subcommands) names += (names.empty() ? "" : " ") + command.name;
  return names;
}

std::string bash_case(const Command& command) {
  std::string values;
  std::vector<std::string> names;
  for (const Option& option : command.options) {
    names.insert(names.end(), option.names.begin(), option.names.end());
    if (option.value.empty()) continue;
    values += fmt::format("        {}) value=({}) ;;\n", fmt::join(option.names, " | "),
                          for_value(option, "-d", "-f", "-W '{}'", "-W ''"));
  }
  return fmt::format("    {})\n      options='{}'\n      case $previous in\n{}      esac\n      ;;\n",
                     command.name.empty() ? "*" : command.name, fmt::join(names, " "), values);
}

std::string zsh_quoted(const std::string& text) { return "'" + replaced(text, "'", R"('\'')") + "'"; }

std::string zsh_options(const Command& command) {
  std::string specs;
  for (const Option& option : command.options) {
    const std::string text = replaced(replaced(replaced(option.text, "[", "\\["), "]", "\\]"), ":", "\\:");
    const std::string value = option.value.empty() ? ""
                                                   : fmt::format(":{}:{}", replaced(option.value, ":", "\\:"),
                                                                 for_value(option, "_files -/", "_files", "({})", " "));
    for (const std::string& name : option.names) {
      const char* joiner = value.empty() ? "" : name.starts_with("--") ? "=" : "+";
      specs += fmt::format("      {} \\\n", zsh_quoted(fmt::format("*{}{}[{}]{}", name, joiner, text, value)));
    }
  }
  return specs;
}

std::string fish_quoted(const std::string& text) {
  return "'" + replaced(replaced(text, "\\", "\\\\"), "'", "\\'") + "'";
}

std::string fish_options(const Command& command) {
  std::string lines;
  for (const Option& option : command.options) {
    lines += fmt::format("complete -c supervise -n '__supervise_in {}'", command.name);
    for (const std::string& name : option.names)
      lines += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
    if (!option.value.empty())
      lines += for_value(option, " -xa '(__fish_complete_directories)'", " -rF", " -xa '{}'", " -x");
    lines += fmt::format(" -d {}\n", fish_quoted(option.text));
  }
  return lines;
}

}  // namespace

std::string bash_completions(const Manual& manual) {
  std::string cases;
  for (const Command& command : manual.subcommands) cases += bash_case(command);
  return fmt::format(R"sh(# shellcheck shell=bash
_supervise() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} options value=() at
  for ((at = 1; at < COMP_CWORD; at++)); do
    [[ ${{COMP_WORDS[at]}} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then
      _command_offset $((at + 1))
      return
    fi
    value=(-f)
    ((at + 1 < COMP_CWORD)) || value=(-c)
  done
  # Bash makes three words of --flag=value.
  [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  [[ $current != = ]] || current=
  ((${{#value[@]}})) || case ${{COMP_WORDS[1]}} in
{}{}  esac
  if ((${{#value[@]}})); then
    :
  elif [[ $current == -* ]]; then
    value=(-W "$options")
  elif ((COMP_CWORD == 1)); then
    value=(-W '{}')
  else
    value=(-f)
  fi
  mapfile -t COMPREPLY < <(compgen "${{value[@]}}" -- "$current")
}}
complete -o filenames -F _supervise supervise
)sh",
                     cases, bash_case(manual.main), subcommand_names(manual));
}

std::string zsh_completions(const Manual& manual) {
  std::string subcommands;
  std::string cases;
  for (const Command& command : manual.subcommands) {
    subcommands += fmt::format("  {}\n", zsh_quoted(command.name + ':' + command.summary));
    cases += fmt::format("  {})\n    shift words\n    (( CURRENT-- ))\n    _arguments -S \\\n{}      '{}'\n    ;;\n",
                         command.name, zsh_options(command),
                         runs_a_command(command) ? "*:::command:_normal" : "*:file:_files");
  }
  return fmt::format(R"sh(#compdef supervise
local -a subcommands=(
{})
local dashes=${{words[(i)--]}}
if (( dashes < CURRENT )); then
  shift $dashes words
  (( CURRENT -= dashes ))
  _normal
  return
fi
if (( CURRENT == 2 )) && [[ $PREFIX != -* ]]; then
  _describe subcommand subcommands
  return
fi
case $words[2] in
{}  *)
    _arguments -S \
{}      '*:::command:_normal'
    ;;
esac
)sh",
                     subcommands, cases, zsh_options(manual.main));
}

std::string fish_completions(const Manual& manual) {
  std::string lines =
      fmt::format(R"sh(# Whether the options are those of this subcommand or, with no argument, those of a run.
function __supervise_in
    set -l words (commandline -opc)
    contains -- -- $words; and return 1
    contains -- "$words[2]" {}; or set words
    test "$words[2]" = "$argv[1]"
end

function __supervise_command
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))
end

complete -c supervise -n 'contains -- -- (commandline -opc)' -xa '(__supervise_command)'
)sh",
                  subcommand_names(manual));
  lines += fish_options(manual.main);
  for (const Command& command : manual.subcommands) {
    lines += fmt::format("complete -c supervise -n 'test (count (commandline -opc)) = 1' -fa {} -d {}\n{}",
                         command.name, fish_quoted(command.summary), fish_options(command));
  }
  return lines;
}

}  // namespace supervise::manual
