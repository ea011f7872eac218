#include "supervisor/cli/report/html.h"

#include <fmt/format.h>

#include <algorithm>

#include "policies/diagnosis/text/line_splitter.h"
#include "supervisor/base/redactor.h"

namespace supervise::report {

std::string text(std::string_view untrusted) {
  constexpr std::size_t max_length = 4000;
  static const supervisor::Redactor redactor(std::vector<std::string>{});
  std::string plain = redactor(std::string(untrusted));
  std::ranges::replace_if(plain, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  std::string html(std::min({plain.find_first_not_of(' '), plain.size(), max_length}), ' ');
  for (const char c : policies::printable(plain, max_length)) {
    if (std::string_view("<>&\"'").find(c) == std::string_view::npos) {
      html += c;
    } else {
      html += fmt::format("&#{};", static_cast<int>(c));
    }
  }
  return html;
}

std::string section(std::string_view id, std::string_view title, const std::string& body) {
  return body.empty() ? "" : fmt::format("<section id=\"{}\"><h2>{}</h2>\n{}</section>\n", id, title, body);
}

std::string note(const std::string& html) { return "<p class=\"note\">" + html + "</p>\n"; }

std::string key(std::string_view style, const std::string& html) {
  return fmt::format(R"(<span><i class="{}"></i>{}</span>)", style, html);
}

}  // namespace supervise::report
