#include "supervisor/agent/wrap/files/document.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/base/config/text_file.h"

namespace supervise::supervisor {
namespace {

using Entries = Document::Entries;

std::vector<Document::Format> formats_for(const std::filesystem::path& file) {
  const std::string extension = policies::lower_case(file.extension().string());
  if (extension == ".json") return {json_format()};
  if (extension == ".toml") return {toml_format()};
  if (extension == ".yaml" || extension == ".yml") return {yaml_format()};
  return {json_format(), toml_format(), yaml_format()};
}

bool is_under(std::string_view key, std::string_view parent) {
  return key.size() > parent.size() && key.starts_with(parent) && key[parent.size()] == '.';
}

/// The values of the list at `key`. Empty if there is none.
std::vector<std::string> elements(const Entries& entries, const std::string& key) {
  std::vector<std::string> values;
  for (const auto& [name, value] : entries) {
    if (is_under(name, key) && name.substr(key.size() + 1) == std::to_string(values.size())) values.push_back(value);
  }
  return values;
}

std::optional<std::string> value_of(const Entries& entries, const std::string& key) {
  for (const auto& [name, value] : std::views::reverse(entries)) {
    if (name == key) return value;
  }
  const auto values = elements(entries, key);
  return values.empty() ? std::nullopt : std::optional(fmt::format("[{}]", fmt::join(values, ",")));
}

/// The entries that setting `key` must leave as they are: all but its own, and an empty mapping that comes to hold it.
Entries others(Entries entries, const std::string& key) {
  std::erase_if(entries, [&](const auto& entry) {
    const auto& [name, value] = entry;
    const bool is_element = is_under(name, key) && policies::parse_integer(name.substr(key.size() + 1));
    return name == key || is_element || ((name.empty() || is_under(key, name)) && value == "null");
  });
  return entries;
}

/// Throws std::invalid_argument, naming the first other key that differs.
void require_same_others(const Entries& original, const Entries& copy, const std::string& key) {
  const Entries before = others(original, key);
  const Entries after = others(copy, key);
  const auto [old, now] = std::ranges::mismatch(before, after);
  if (old == before.end() && now == after.end()) return;
  const bool was_added = old == before.end() || (now != after.end() && !value_of(before, now->first));
  throw std::invalid_argument(fmt::format("{} would change too", was_added ? now->first : old->first));
}

}  // namespace

Document::Document(const std::filesystem::path& file, std::size_t max_bytes)
    : name_(file.string()), text_(read_text_file(file, max_bytes)) {
  std::string fault;
  for (const auto& format : formats_for(file)) {
    try {
      entries_ = format.read(text_);
      format_ = format;
      return;
    } catch (const std::exception& error) {
      fault = error.what();
    }
  }
  throw Error(fmt::format("cannot read {}: {}", name_, fault), "a file with a knob in it must be JSON, TOML or YAML");
}

std::optional<std::string> Document::get(const std::string& key) const { return value_of(entries_, key); }

void Document::set(const std::string& key, const std::string& literal) try {
  const auto path = policies::split(key, '.');
  if (std::ssize(path) > max_document_depth) throw std::length_error("the key has too many parts");
  const Entries wanted = json_format().read(fmt::format(R"({{"value": {}}})", literal));
  const auto list = elements(wanted, "value");
  std::string text = text_;
  if (!list.empty() && list.size() == elements(entries_, key).size()) {
    // One element at a time, so that a list keeps its layout.
    for (std::size_t i = 0; i < list.size(); ++i) {
      text = format_.write(text, policies::split(fmt::format("{}.{}", key, i), '.'), list[i]);
    }
  } else {
    text = format_.write(text, path, literal);
  }
  Entries entries = format_.read(text);
  require_same_others(entries_, entries, key);
  if (value_of(entries, key) != value_of(wanted, "value")) throw std::invalid_argument("it does not read back as set");
  text_ = std::move(text);
  entries_ = std::move(entries);
} catch (const std::exception& error) {
  throw Error(fmt::format("cannot set {} in a copy of {}: {}", key, name_, error.what()),
              "write the key once in the file, with a plain value that no other key shares");
}

std::size_t parts_matching(Document::Path path, std::string_view name) {
  for (std::size_t used = 1; used <= path.size(); ++used) {
    const std::string& part = path[used - 1];
    if (name == part) return used;
    if (!is_under(name, part)) break;
    name.remove_prefix(part.size() + 1);
  }
  return 0;
}

void ReadBudget::spend(std::size_t bytes, int depth) {
  const std::size_t cost = bytes + sizeof(Entries::value_type);
  if (depth > max_document_depth) throw std::length_error(fmt::format("it has over {} levels", max_document_depth));
  if (cost > left_) throw std::length_error("its aliases or long keys stand for too much text");
  left_ -= cost;
}

}  // namespace supervise::supervisor
