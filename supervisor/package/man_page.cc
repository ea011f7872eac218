#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "supervisor/package/manual.h"

namespace supervise::manual {
namespace {

std::string roff(const std::string& text) {
  return R"(\&)" + replaced(replaced(replaced(text, "\\", R"(\e)"), "-", R"(\-)"), "`", R"(\(ga)");
}

std::string upper_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::toupper(c); });
  return text;
}

std::string render(const Command& command) {
  std::string page;
  for (const Block& block : command.help) {
    if (block.kind == Block::Kind::entry) {
      page += fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff(replaced(block.term, ",-", ", -")), roff(block.text));
    } else if (block.kind == Block::Kind::paragraph) {
      page += fmt::format(".PP\n{}\n", roff(block.text));
    } else if (command.name.empty()) {
      page += fmt::format(".SH {}\n", roff(upper_case(block.text)));
    }
  }
  return page;
}

}  // namespace

std::string man_page(const Manual& manual) {
  std::string page = fmt::format(R"(.TH SUPERVISE 1 "" "{}" "User Commands"
.nh
.ad l
.SH NAME
supervise \- a fault-tolerant training launcher
.SH DESCRIPTION
{}.SH SUBCOMMANDS
)",
                                 manual.version, render(manual.main));
  for (const Command& command : manual.subcommands)
    page += fmt::format(".SS {}\n{}", roff(command.name), render(command));
  return page + ".SH SEE ALSO\nThe full manual is installed in \\fIshare/doc/supervise\\fR.\n";
}

}  // namespace supervise::manual
