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

std::string Help::text() const {
  std::string page =
      fmt::format("{}\n\n  {}{}\n", description, usage.term, usage.text.empty() ? "" : "      " + usage.text);
  for (const auto& [name, operands, summary] : subcommands)
    page += fmt::format("  supervise {:17} {}\n", name + ' ' + operands, summary);
  if (!note.empty()) page += '\n' + note + '\n';
  page += "\nOptions:\n";
  for (const Option& one : options)
    page += fmt::format("  {:28} {}\n", fmt::format("{} {}", fmt::join(one.names, ","), one.value), one.text);
  if (!exit_codes.empty()) page += "\nExit codes:\n";
  for (const auto& [code, meaning] : exit_codes) page += fmt::format("  {:9} {}\n", code, meaning);
  return page;
}

}  // namespace supervise::cli
