#include "supervisor/base/config/toml.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "policies/knobs/spelling.h"
#include "supervisor/agent/wrap/files/document.h"

namespace supervise::supervisor {
namespace {

using Path = Document::Path;

toml::table parse(const std::string& text) {
  try {
    return parse_toml(text);
  } catch (const toml::parse_error& error) {
    throw std::invalid_argument(fmt::format("line {}: {}", error.source().begin.line, error.description()));
  }
}

std::string plain_text(const toml::node& node) {
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  if (const auto* real = node.as_floating_point()) return fmt::format("{:#}", real->get());
  return node.value_or(std::string("a date"));
}

void collect(const toml::node& node, const std::string& key, int depth, ReadBudget& budget,
             Document::Entries& entries) {
  budget.spend(key.size(), depth);
  const std::string prefix = key.empty() ? "" : key + ".";
  if (const auto* table = node.as_table()) {
    for (const auto& [name, value] : *table) {
      collect(value, prefix + std::string(name.str()), depth + 1, budget, entries);
    }
  } else if (const auto* array = node.as_array()) {
    for (std::size_t i = 0; i < array->size(); ++i) {
      collect((*array)[i], prefix + std::to_string(i), depth + 1, budget, entries);
    }
  } else {
    entries.emplace_back(key, plain_text(node));
  }
}

Document::Entries read_toml(const std::string& text) {
  Document::Entries entries;
  ReadBudget budget(text);
  collect(parse(text), "", 0, budget, entries);
  return entries;
}

/// Columns count characters, not bytes.
std::size_t offset(const std::string& text, toml::source_position position) {
  std::size_t at = 0;
  for (toml::source_index line = 1; line < position.line; ++line) at = text.find('\n', at) + 1;
  for (toml::source_index column = 1; column < position.column && at < text.size(); ++column) {
    do ++at;
    while (at < text.size() && (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80U);
  }
  return at;
}

std::string dotted(Path path) {
  std::vector<std::string> parts;
  for (const auto& name : path) {
    const bool bare = std::ranges::all_of(
        name, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_' || letter == '-'; });
    parts.push_back(bare ? name : string_literal(name));
  }
  return fmt::format("{}", fmt::join(parts, "."));
}

/// Adds the key `rest` to the table at `path`, and leaves the order of all other keys and tables as it is.
std::string add_entry(std::string text, const toml::table& table, Path path, Path rest, const std::string& literal) {
  const std::string entry = fmt::format("{} = {}", dotted(rest), literal);
  const std::string newline = text.find("\r\n") == std::string::npos ? "\n" : "\r\n";
  if (path.empty()) return entry + newline + text;
  if (table.is_inline())
    return text.insert(offset(text, table.source().begin) + 1, entry + (table.empty() ? "" : ", "));

  // A line that sets one of its keys shows how to set another: `x = 1` under a header, or `a.x = 1` without one.
  for (const auto& [name, value] : table) {
    const auto line = offset(text, {name.source().begin.line, 1});
    const std::string lead = text.substr(line, offset(text, name.source().begin) - line);
    if (lead.find_first_of("[{") == std::string::npos) return text.insert(line, lead + entry + newline);
  }
  try {
    // A table that only the headers of its subtables mention may still get a header of its own.
    std::string appended = fmt::format("{0}{1}[{2}]{1}{3}{1}", text, newline, dotted(path), entry);
    parse(appended);
    return appended;
  } catch (const std::invalid_argument&) {
    const auto header_end = std::min(text.find_first_of("\r\n", offset(text, table.source().begin)), text.size());
    return text.insert(header_end, newline + entry);
  }
}

std::string edit_toml(const std::string& text, Path path, const std::string& literal) {
  const toml::table root = parse(text);
  const toml::node* node = &root;
  std::vector<std::string> names;
  for (Path rest = path; !rest.empty();) {
    if (const auto index = policies::parse_integer(rest[0]); node->is_array() && index) {
      node = &node->as_array()->at(static_cast<std::size_t>(*index));
      rest = rest.subspan(1);
      continue;
    }
    const toml::table* const table = node->as_table();
    if (table == nullptr) throw std::invalid_argument(fmt::format("what should hold '{}' is not a table", rest[0]));
    std::string name;
    for (const auto& member : *table) {
      if (parts_matching(rest, member.first.str()) > parts_matching(rest, name)) name = member.first.str();
    }
    if (name.empty()) return add_entry(text, *table, names, rest, literal);
    node = table->get(name);
    rest = rest.subspan(parts_matching(rest, name));
    names.push_back(std::move(name));
  }
  const auto begin = offset(text, node->source().begin);
  return std::string(text).replace(begin, offset(text, node->source().end) - begin, literal);
}

}  // namespace

Document::Format toml_format() { return {read_toml, edit_toml}; }

}  // namespace supervise::supervisor
