#include "supervisor/agent/wrap/declarations.h"

#include <re2/re2.h>

#include <algorithm>

#include "policies/knobs/spelling.h"

namespace supervise::supervisor {
namespace {

/// A call whose brackets do not close within this many bytes is not one that we understand.
constexpr std::size_t max_call_bytes = 4096;

struct Call {
  std::vector<std::string> arguments;
  std::size_t size = 0;  ///< Up to the closing bracket, or all of the text if there is none.
};

/// Splits the text after a call's opening bracket at the commas that are outside strings and brackets.
Call read_call(std::string_view text) {
  Call call{.arguments = {""}};
  char quote = 0;
  int depth = 0;
  for (std::size_t& at = call.size; at < text.size(); ++at) {
    const char letter = text[at];
    if (quote != 0) {
      if (letter == '\\' && at + 1 < text.size()) ++at;
      if (letter == quote) quote = 0;
    } else if (letter == '"' || letter == '\'') {
      quote = letter;
    } else if (letter == '#') {
      at = std::min(text.find('\n', at), text.size() - 1);
      continue;
    } else if (letter == '(' || letter == '[' || letter == '{') {
      ++depth;
    } else if (letter == ')' || letter == ']' || letter == '}') {
      if (depth-- == 0) break;
    } else if (letter == ',' && depth == 0) {
      call.arguments.emplace_back();
      continue;
    }
    call.arguments.back() += letter;
  }
  for (auto& argument : call.arguments) argument = std::string(policies::trimmed(argument));
  return call;
}

std::string unquoted(const std::string& literal) {
  const bool is_string =
      literal.size() >= 2 && (literal[0] == '"' || literal[0] == '\'') && literal.back() == literal[0];
  return is_string ? literal.substr(1, literal.size() - 2) : "";
}

}  // namespace

std::optional<std::string> Declaration::keyword(std::string_view name) const {
  for (const std::string_view argument : read_call(text).arguments) {
    const auto equals = argument.find('=');
    if (equals != std::string_view::npos && policies::trimmed(argument.substr(0, equals)) == name) {
      return std::string(policies::trimmed(argument.substr(equals + 1)));
    }
  }
  return std::nullopt;
}

const std::string& Declaration::long_flag() const {
  const auto found = std::ranges::find_if(flags, [](const std::string& flag) { return flag.starts_with("--"); });
  return found == flags.end() ? flags.front() : *found;
}

std::string Declaration::attribute() const {
  if (const auto destination = keyword("dest")) return unquoted(*destination);
  std::string name = long_flag().substr(long_flag().find_first_not_of('-'));
  std::ranges::replace(name, '-', '_');
  return name;
}

std::optional<std::int64_t> Declaration::default_number() const {
  return policies::parse_integer(keyword("default").value_or(""));
}

bool Declaration::defaults_to_nothing() const {
  const std::string value = keyword("default").value_or("None");
  return value == "None" || value == "False" || value == "''" || value == R"("")";
}

std::vector<Declaration> find_declarations(std::string_view source) {
  static const RE2 opening(R"((?:\badd_argument|\bclick\.option)\()", RE2::Latin1);
  static const RE2 flag(R"(--?[A-Za-z][\w.-]*)");
  std::vector<Declaration> found;
  for (re2::StringPiece rest(source.data(), source.size()); RE2::FindAndConsume(&rest, opening);) {
    const std::string_view text = source.substr(source.size() - rest.size(), max_call_bytes);
    const Call call = read_call(text);
    rest.remove_prefix(call.size);
    Declaration declaration{.flags = {}, .text = std::string(text.substr(0, call.size))};
    for (const auto& argument : call.arguments) {
      if (RE2::FullMatch(unquoted(argument), flag)) declaration.flags.push_back(unquoted(argument));
    }
    if (call.size < text.size() && !declaration.flags.empty()) found.push_back(std::move(declaration));
  }
  return found;
}

}  // namespace supervise::supervisor
