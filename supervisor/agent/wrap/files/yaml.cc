#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <unordered_map>

#include "policies/knobs/spelling.h"
#include "supervisor/agent/wrap/files/document.h"

namespace supervise::supervisor {
namespace {

using Path = Document::Path;

/// The tags that yaml-cpp gives to a scalar that has none of its own.
constexpr std::string_view plain_tag = "?";
constexpr std::string_view quoted_tag = "!";

/// A key of a mapping and its value. Assigning to a YAML::Node would change the document, hence the const.
struct MapEntry {
  const YAML::Node key;
  const YAML::Node value;
  bool merged = false;  ///< It comes from another mapping, through `<<`.
};

bool is_merge_key(const YAML::Node& key) { return key.Scalar() == "<<" && key.Tag() != quoted_tag; }

/// Lists a mapping's members so that a later one overrides an earlier one: first those that are merged in, then its
/// own.
void list_members(const YAML::Node& map, int depth, ReadBudget& budget, std::vector<MapEntry>& list) {
  budget.spend(0, depth);
  for (const auto& entry : map) {
    if (!is_merge_key(entry.first)) continue;
    const YAML::Node& source = entry.second;
    if (source.IsMap()) list_members(source, depth + 1, budget, list);
    for (auto i = source.IsSequence() ? source.size() : 0; i-- > 0;) {
      if (source[i].IsMap()) list_members(source[i], depth + 1, budget, list);
    }
  }
  for (const auto& entry : map) {
    budget.spend(entry.first.Scalar().size(), depth);
    if (!is_merge_key(entry.first)) list.push_back({entry.first, entry.second, depth > 0});
  }
}

/// The mapping as PyYAML builds it: each key in the place where it first comes, with the value that comes last.
std::vector<MapEntry> members(const YAML::Node& map, ReadBudget& budget) {
  std::vector<MapEntry> all;
  list_members(map, 0, budget, all);
  std::unordered_map<std::string, std::size_t> last;
  for (std::size_t i = 0; i < all.size(); ++i) last[all[i].key.Scalar()] = i;
  std::vector<MapEntry> found;
  for (const auto& member : all) {
    if (const auto winner = last.extract(member.key.Scalar())) found.push_back(all[winner.mapped()]);
  }
  return found;
}

void collect(const YAML::Node& node, const std::string& key, int depth, ReadBudget& budget,
             Document::Entries& entries) {
  budget.spend(key.size() + node.Scalar().size(), depth);
  const std::string prefix = key.empty() ? "" : key + ".";
  if (node.IsMap()) {
    for (const auto& member : members(node, budget)) {
      collect(member.value, prefix + member.key.Scalar(), depth + 1, budget, entries);
    }
  } else if (node.IsSequence()) {
    for (std::size_t i = 0; i < node.size(); ++i) {
      collect(node[i], prefix + std::to_string(i), depth + 1, budget, entries);
    }
  }
  if (node.size() == 0) entries.emplace_back(key, node.IsScalar() ? node.Scalar() : "null");
}

Document::Entries read_yaml(const std::string& text) {
  Document::Entries entries;
  ReadBudget budget(text);
  collect(YAML::Load(text), "", 0, budget, entries);
  return entries;
}

/// The node on one line, with aliases and merges written out and every scalar of the type that it had.
std::string in_flow_style(const YAML::Node& node, ReadBudget& budget) {
  if (node.IsNull()) return "null";
  if (node.Tag() != plain_tag && node.Tag() != quoted_tag) {
    throw std::invalid_argument(fmt::format("it is in a shared mapping that has the tag {}", node.Tag()));
  }
  std::vector<std::string> parts;
  if (node.IsMap()) {
    for (const auto& member : members(node, budget)) {
      parts.push_back(in_flow_style(member.key, budget) + ": " + in_flow_style(member.value, budget));
    }
    return fmt::format("{{{}}}", fmt::join(parts, ", "));
  }
  if (node.IsSequence()) {
    for (const auto& element : node) parts.push_back(in_flow_style(element, budget));
    return fmt::format("[{}]", fmt::join(parts, ", "));
  }
  // Numbers, truth values and dates all have this form, so any other plain scalar is a string.
  static const RE2 may_be_typed(R"([\w.+-][\w.+: -]*)");
  const bool stays_plain = node.Tag() == plain_tag && RE2::FullMatch(node.Scalar(), may_be_typed);
  return stays_plain ? node.Scalar() : string_literal(node.Scalar());
}

std::size_t start_of(const YAML::Node& node) { return static_cast<std::size_t>(node.Mark().pos); }

/// The literal, inside a mapping for each part of the path.
std::string nested_yaml(Path path, const std::string& literal) {
  return path.empty() ? literal : fmt::format("{{{}: {}}}", path[0], nested_yaml(path.subspan(1), literal));
}

/// Where the text of a value is, after any anchor, which stays for those that refer to it.
struct Extent {
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// Finds the scalar, alias or flow list that follows `at`. Only a value that is not empty can be on a later line.
Extent find_value(const std::string& text, std::size_t at, bool in_flow, bool may_be_empty) {
  const auto clamp = [&](std::size_t found) { return std::min(found, text.size()); };
  const auto skip_blanks = [&](std::size_t from) {
    from = clamp(text.find_first_not_of(may_be_empty ? " \t" : " \t\r\n", from));
    while (!may_be_empty && text[from] == '#') from = clamp(text.find_first_not_of(" \t\r\n", text.find('\n', from)));
    return from;
  };
  auto begin = skip_blanks(at);
  if (text[begin] == '&') {
    at = clamp(text.find_first_of(" \t\r\n", begin));
    begin = skip_blanks(at);
  }
  if (const char open = text[begin]; open == '"' || open == '\'' || open == '[') {
    return {begin, clamp(text.find(open == '[' ? ']' : open, begin + 1) + 1)};
  }
  const auto stop = std::min({clamp(text.find_first_of(in_flow ? ",]}\r\n" : "\r\n", begin)),
                              text.find(" #", begin - 1), text.find("\t#", begin - 1)});
  if (stop <= begin) return {at, at};
  return {begin, text.find_last_not_of(" \t", stop - 1) + 1};
}

std::string replace_value(std::string text, Extent value, const std::string& literal) {
  return text.replace(value.begin, value.end - value.begin, value.begin == value.end ? " " + literal : literal);
}

std::string add_entry(std::string text, const YAML::Node& map, const std::string& entry) {
  if (map.Style() == YAML::EmitterStyle::Flow) {
    return text.insert(text.find('{', start_of(map)) + 1, entry + (map.size() == 0 ? "" : ", "));
  }
  const YAML::Node first = map.begin()->first;
  const std::string newline = text.find("\r\n") == std::string::npos ? "\n" : "\r\n";
  return text.insert(start_of(first),
                     entry + newline + std::string(static_cast<std::size_t>(first.Mark().column), ' '));
}

std::string edit_yaml(const std::string& text, Path path, const std::string& literal);

std::string edit_yaml(const std::string& text, const YAML::Node& node, Path path, const std::string& literal) {
  const bool in_flow = node.Style() == YAML::EmitterStyle::Flow;
  if (const auto index = policies::parse_integer(path[0]); node.IsSequence() && index) {
    const YAML::Node element = node[static_cast<std::size_t>(*index)];
    if (path.size() > 1) return edit_yaml(text, element, path.subspan(1), literal);
    return replace_value(text, find_value(text, start_of(element), in_flow, element.IsNull()), literal);
  }
  if (!node.IsMap()) throw std::invalid_argument(fmt::format("what should hold '{}' is not a mapping", path[0]));

  ReadBudget budget(text);
  const auto all = members(node, budget);
  const auto parts = [&](const MapEntry& member) { return parts_matching(path, member.key.Scalar()); };
  const auto member = std::ranges::max_element(all, {}, parts);
  if (member == all.end() || parts(*member) == 0) {
    return add_entry(text, node, path[0] + ": " + nested_yaml(path.subspan(1), literal));
  }
  const std::string& name = member->key.Scalar();
  if (std::count_if(node.begin(), node.end(), [&](const auto& entry) { return entry.first.Scalar() == name; }) > 1) {
    throw std::invalid_argument(fmt::format("'{}' is set twice", name));
  }

  // What is merged in or aliased belongs to other keys too, so this key gets an edited copy of its own.
  const Path rest = path.subspan(parts(*member));
  const bool is_leaf = rest.empty() || member->value.IsNull();
  const auto own_value = [&] {
    return is_leaf ? nested_yaml(rest, literal) : edit_yaml(in_flow_style(member->value, budget), rest, literal);
  };
  if (member->merged) return add_entry(text, node, in_flow_style(member->key, budget) + ": " + own_value());
  const auto after_colon = text.find(':', start_of(member->key) + name.size()) + 1;
  // An alias has the position of its anchor, which comes before it.
  const bool is_alias = start_of(member->value) < start_of(member->key);
  if (!is_leaf && !is_alias) return edit_yaml(text, member->value, rest, literal);
  return replace_value(text, find_value(text, after_colon, in_flow, member->value.IsNull()), own_value());
}

std::string edit_yaml(const std::string& text, Path path, const std::string& literal) {
  return edit_yaml(text, YAML::Load(text), path, literal);
}

}  // namespace

Document::Format yaml_format() { return {read_yaml, edit_yaml}; }

}  // namespace supervise::supervisor
