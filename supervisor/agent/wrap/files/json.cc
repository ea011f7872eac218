// nlohmann's parser checks the text, but does not tell where a value stands in it. The tokens here do.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "policies/knobs/spelling.h"
#include "supervisor/agent/wrap/files/document.h"

namespace supervise::supervisor {
namespace {

using Json = nlohmann::json;
using Path = Document::Path;

/// Cuts JSON into strings, bare words and brackets. It passes over commas, colons and comments.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : text_(text) {}

  /// Empty at the end of the text.
  std::string_view next() {
    for (skip_to(text_.find_first_not_of(separators, at_)); text_.substr(at_).starts_with('/');) {
      const std::string_view close = text_.substr(at_).starts_with("/*") ? "*/" : "\n";
      skip_to(text_.find(close, at_ + 2));
      skip_to(text_.find_first_not_of(separators, at_ + close.size()));
    }
    const auto begin = at_;
    if (at_ == text_.size()) return {};
    if (text_[at_++] == '"') {
      while (at_ < text_.size() && text_[at_] != '"') at_ += text_[at_] == '\\' ? 2 : 1;
      skip_to(at_ + 1);
    } else if (brackets.find(text_[begin]) == std::string_view::npos) {
      skip_to(text_.find_first_of(" \t\r\n,:/\"[]{}", at_));
    }
    return text_.substr(begin, at_ - begin);
  }

  /// Passes over the rest of the value that `first` begins, and returns all of its text.
  std::string_view value(std::string_view first) {
    for (int depth = opens(first) ? 1 : 0; depth > 0;) {
      const auto token = next();
      depth += opens(token) ? 1 : closes(token) ? -1 : 0;
    }
    return text_.substr(offset(first), at_ - offset(first));
  }

  [[nodiscard]] std::size_t offset(std::string_view token) const {
    return static_cast<std::size_t>(token.data() - text_.data());
  }
  static bool opens(std::string_view token) { return token == "{" || token == "["; }
  static bool closes(std::string_view token) { return token == "}" || token == "]" || token.empty(); }

 private:
  static constexpr std::string_view separators = " \t\r\n,:";
  static constexpr std::string_view brackets = "[]{}";

  void skip_to(std::size_t at) { at_ = std::min(at, text_.size()); }

  std::string_view text_;
  std::size_t at_ = 0;
};

/// Throws if the text is not JSON. Python writes NaN and Infinity, so those pass.
void validate(const std::string& text) {
  std::string strict = text;
  Tokens tokens(text);
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token != "NaN" && token != "Infinity" && token != "-Infinity") continue;
    strict.replace(tokens.offset(token), token.size(), token.size(), '1');
  }
  // Only parse() says where the fault is, but it builds the whole tree.
  if (!Json::accept(strict, true)) std::ignore = Json::parse(strict, nullptr, true, true);
}

std::string plain_text(std::string_view token) {
  if (!token.starts_with('"')) return std::string(token);
  if (token.find('\\') != std::string_view::npos) return Json::parse(token).get<std::string>();
  return std::string(token.substr(1, token.size() - 2));
}

/// Calls `visit(name, first token of the value)` for each member of the object or array that `open` began. The visitor
/// must take the rest of the value from the tokens.
template <typename Visitor>
void for_each_member(Tokens& tokens, std::string_view open, const Visitor& visit) {
  std::size_t index = 0;
  for (auto token = tokens.next(); !Tokens::closes(token); token = tokens.next(), ++index) {
    const std::string name = open == "{" ? plain_text(token) : std::to_string(index);
    visit(name, open == "{" ? tokens.next() : token);
  }
}

void collect(Tokens& tokens, std::string_view first, const std::string& key, int depth, ReadBudget& budget,
             Document::Entries& entries) {
  budget.spend(key.size() + first.size(), depth);
  if (!Tokens::opens(first)) {
    entries.emplace_back(key, plain_text(first));
    return;
  }
  for_each_member(tokens, first, [&](const std::string& name, std::string_view value) {
    collect(tokens, value, key.empty() ? name : key + "." + name, depth + 1, budget, entries);
  });
}

Document::Entries read_json(const std::string& text) {
  validate(text);
  Document::Entries entries;
  ReadBudget budget(text);
  Tokens tokens(text);
  collect(tokens, tokens.next(), "", 0, budget, entries);
  return entries;
}

/// The literal, inside an object for each part of the path.
std::string nested_json(Path path, const std::string& literal) {
  return path.empty() ? literal
                      : fmt::format("{{{}: {}}}", string_literal(path[0]), nested_json(path.subspan(1), literal));
}

/// The text of a value, with the key at `path` in it set.
std::string edit_json(const std::string& value, Path path, const std::string& literal) {
  Tokens tokens(value);
  const auto open = tokens.next();
  if (path.empty() || open == "null") return nested_json(path, literal);

  std::string_view found;
  std::size_t used = 0;
  bool is_empty = true;
  if (Tokens::opens(open)) {
    for_each_member(tokens, open, [&](const std::string& name, std::string_view first) {
      const auto member = tokens.value(first);
      const auto parts = parts_matching(path, name);
      is_empty = false;
      if (parts > 0 && parts == used) throw std::invalid_argument(fmt::format("'{}' is set twice", name));
      if (parts > used) std::tie(found, used) = std::pair(member, parts);
    });
  }
  std::string text = value;
  if (used > 0)
    return text.replace(tokens.offset(found), found.size(), edit_json(std::string(found), path.subspan(used), literal));
  if (open != "{") throw std::invalid_argument(fmt::format("what should hold '{}' is not an object", path[0]));
  return text.insert(tokens.offset(open) + 1, fmt::format("{}: {}{}", string_literal(path[0]),
                                                          nested_json(path.subspan(1), literal), is_empty ? "" : ", "));
}

}  // namespace

Document::Format json_format() { return {read_json, edit_json}; }

std::string string_literal(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace supervise::supervisor
