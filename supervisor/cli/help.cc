#include "supervisor/cli/help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

namespace supervise::cli {

Help::Option& Help::option(const std::string& name) {
  for (Option& one : options) {
    if (std::ranges::count(one.names, name) > 0) return one;
  }
  throw std::logic_error("there is no option " + name);
}

void Help::group(const std::string& heading, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto one = options.begin() + (&option(name) - options.data());
    one->group = heading;
    std::rotate(one, one + 1, options.end());
  }
}

std::string Help::text() const {
  std::string page =
      fmt::format("{}\n\n  {}{}\n", description, usage.term, usage.text.empty() ? "" : "      " + usage.text);
  for (const auto& [name, operands, summary] : subcommands)
    page += fmt::format("  supervise {:17} {}\n", name + ' ' + operands, summary);
  if (!note.empty()) page += '\n' + note + '\n';
  if (!examples.empty()) page += "\nExamples:\n";
  for (const auto& [command, purpose] : examples) page += fmt::format("  $ {}\n      {}\n", command, purpose);
  for (const Option* previous = nullptr; const Option& one : options) {
    if (previous == nullptr || previous->group != one.group)
      page += fmt::format("\n{}:\n", one.group.empty() ? "Options" : one.group);
    page += fmt::format("  {:28} {}\n", fmt::format("{} {}", fmt::join(one.names, ","), one.value), one.text);
    previous = &one;
  }
  if (!exit_codes.empty()) page += "\nExit codes:\n";
  for (const auto& [code, meaning] : exit_codes) page += fmt::format("  {:9} {}\n", code, meaning);
  return page;
}

}  // namespace supervise::cli
