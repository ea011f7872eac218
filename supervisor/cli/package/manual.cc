// `supervise_manual FOLDER` fills in that folder's templates of the man page and the shell completions, and writes the
// results into the working directory.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/algorithm/string/replace.hpp>
#include <fstream>
#include <map>
#include <sstream>

#include "policies/knobs/shell.h"
#include "supervisor/cli/arguments.h"

namespace supervise::cli {
namespace {

using policies::shell_quote;

std::string roff(std::string text) {
  boost::replace_all(text, "\\", R"(\e)");
  boost::replace_all(text, "-", R"(\-)");
  boost::replace_all(text, "`", R"(\(ga)");
  return R"(\&)" + text;
}

/// Picks how a shell completes an option's value.
std::string for_value(const Help::Option& option, const char* folders, const char* files, const char* choices,
                      const char* nothing) {
  if (!option.choices.empty()) return fmt::format(fmt::runtime(choices), fmt::join(option.choices, " "));
  if (option.value == "DIR") return folders;
  return option.value == "FILE" ? files : nothing;
}

// Each of the next four functions renders one command. The command's name is empty for `supervise -- COMMAND`.

std::string man_section(const Help::Subcommand& command, const Help& help) {
  const bool is_run = command.name.empty();
  std::string page = (is_run ? "" : ".SS " + command.name + '\n') + roff(help.description) + '\n';
  const auto row = [&](const std::string& term, const std::string& text) {
    page += fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff(term), roff(text));
  };
  row(help.usage.term, help.usage.text);
  for (const auto& [name, operands, summary] : help.subcommands) row("supervise " + name + ' ' + operands, summary);
  if (!help.note.empty()) page += ".PP\n" + roff(help.note) + '\n';
  if (!help.examples.empty()) page += is_run ? ".SH EXAMPLES\n" : ".PP\nExamples:\n";
  for (const auto& [example, purpose] : help.examples) row(example, purpose);
  if (is_run) page += ".SH OPTIONS\n";
  for (std::string group; const Help::Option& option : help.options) {
    if (option.group != group) page += (is_run ? ".SS " : ".PP\n") + roff(option.group) + '\n';
    group = option.group;
    row(fmt::format("{} {}", fmt::join(option.names, ", "), option.value), option.text);
  }
  if (!help.exit_codes.empty()) page += is_run ? ".SH EXIT CODES\n" : ".PP\nExit codes:\n";
  for (const auto& [code, meaning] : help.exit_codes) row(code, meaning);
  return page;
}

std::string bash_case(const Help::Subcommand& command, const Help& help) {
  std::string values;
  std::vector<std::string> names;
  for (const Help::Option& option : help.options) {
    names.insert(names.end(), option.names.begin(), option.names.end());
    if (option.value.empty()) continue;
    values += fmt::format("        {}) value=({}) ;;\n", fmt::join(option.names, " | "),
                          for_value(option, "-d", "-f", "-W '{}'", "-W ''"));
  }
  return fmt::format("    {})\n      options='{}'\n      case $previous in\n{}      esac\n      ;;\n",
                     command.name.empty() ? "*" : command.name, fmt::join(names, " "), values);
}

std::string zsh_case(const Help::Subcommand& command, const Help& help) {
  std::string specs;
  for (const Help::Option& option : help.options) {
    std::string text = option.text;
    for (const std::string special : {"[", "]", ":"}) boost::replace_all(text, special, "\\" + special);
    const std::string value = option.value.empty()
                                  ? ""
                                  : fmt::format(":{}:{}", boost::replace_all_copy(option.value, ":", "\\:"),
                                                for_value(option, "_files -/", "_files", "({})", " "));
    for (const std::string& name : option.names) {
      const char* joiner = value.empty() ? "" : name.starts_with("--") ? "=" : "+";
      specs += fmt::format("      {} \\\n", shell_quote(fmt::format("*{}{}[{}]{}", name, joiner, text, value)));
    }
  }
  return fmt::format("  {}\n    _arguments -S \\\n{}      '{}'\n    ;;\n",
                     command.name.empty() ? "*)" : command.name + ")\n    shift words\n    (( CURRENT-- ))", specs,
                     help.usage.term.ends_with("COMMAND...") ? "*:::command:_normal" : "*:file:_files");
}

std::string fish_lines(const Help::Subcommand& command, const Help& help) {
  std::string lines;
  if (!command.name.empty()) {
    lines = fmt::format("complete -c supervise -n 'test (count (commandline -opc)) = 1' -fa {} -d {}\n", command.name,
                        shell_quote(command.summary));
  }
  for (const Help::Option& option : help.options) {
    lines += fmt::format("complete -c supervise -n '__supervise_in {}'", command.name);
    for (const std::string& name : option.names)
      lines += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
    if (!option.value.empty())
      lines += for_value(option, " -xa '(__fish_complete_directories)'", " -rF", " -xa '{}'", " -x");
    lines += fmt::format(" -d {}\n", shell_quote(option.text));
  }
  return lines;
}

void fill_in(const std::string& folder, const std::string& file, decltype(man_section) render) {
  const Help run = std::get<Help>(parse_arguments({"--help"}));
  std::map<std::string, std::string> fields{{"@VERSION@", std::get<Print>(parse_arguments({"--version"})).text},
                                            {"@SYNOPSIS@", roff(run.usage.term) + '\n'},
                                            {"@RUN@", render({}, run)}};
  for (const Help::Subcommand& command : run.subcommands) {
    const Help help = std::get<Help>(parse_arguments({command.name, "--help"}));
    fields["@NAMES@"] += command.name + ' ';
    fields["@SUMMARIES@"] += "  " + shell_quote(command.name + ':' + command.summary) + '\n';
    fields["@SYNOPSIS@"] += roff(help.usage.term) + '\n';
    fields["@SUBCOMMANDS@"] += render(command, help);
  }
  std::ostringstream source;
  source << std::ifstream(folder + '/' + file + ".in").rdbuf();
  std::string text = source.str();
  // Each value ends in a separator, which the template already has.
  for (const auto& [field, value] : fields) boost::replace_all(text, field, value.substr(0, value.size() - 1));
  if (!source || !(std::ofstream(file) << text << std::flush)) throw std::runtime_error("cannot make " + file);
}

}  // namespace
}  // namespace supervise::cli

int main(int argc, char** argv) try {
  using namespace supervise::cli;
  if (argc != 2) throw std::runtime_error("usage: supervise_manual FOLDER");
  fill_in(argv[1], "supervise.1", man_section);
  fill_in(argv[1], "supervise.bash", bash_case);
  fill_in(argv[1], "supervise.zsh", zsh_case);
  fill_in(argv[1], "supervise.fish", fish_lines);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "supervise_manual: {}\n", error.what());
  return 1;
}
