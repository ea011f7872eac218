// Reads and edits a trainer's config files, in JSON, TOML or YAML.
//
// A Document flattens a file into a list of keys and values. Keys are dotted paths, in which a number picks from a
// list. An edit changes the text in place, since a parsed tree that is written out again loses order, types and
// precision. Each format has its own reader and editor (json.cc, toml.cc, yaml.cc). After an edit the text is parsed
// again, and the edit is refused if any other key has changed.
//
// The user's file is never written. The trainer is given an edited copy instead, which stand_in.h makes.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace supervise::supervisor {

/// A trainer's config file with more bytes, or more levels, is refused.
constexpr std::size_t max_config_bytes = std::size_t{1} << 20U;
constexpr int max_document_depth = 64;

class Document {
 public:
  /// A key and its value, as get() gives it.
  using Entries = std::vector<std::pair<std::string, std::string>>;
  using Path = std::span<const std::string>;

  /// The functions throw an exception derived from std::exception, which says what is wrong and where.
  struct Format {
    Entries (*read)(const std::string& text);
    /// Its result may differ from the text in more than the key, which set() checks.
    std::string (*write)(const std::string& text, Path path, const std::string& literal);
  };

  /// Takes the format from the extension, or else from the text. Throws Error, naming the file and line.
  explicit Document(const std::filesystem::path& file, std::size_t max_bytes = max_config_bytes);

  /// A scalar as plain text, "null" for an empty one, or a list of scalars as "[1,2]". Nothing if there is no such key.
  /// Of a key that is set twice it gives the last value, as Python's parsers do.
  [[nodiscard]] std::optional<std::string> get(const std::string& key) const;
  /// All its scalars.
  [[nodiscard]] const Entries& entries() const { return entries_; }

  /// Gives the key a value, written as in JSON, and adds the key if need be. The new text is parsed again; if it
  /// differs in anything but that key, this throws Error and the document stays as it was.
  void set(const std::string& key, const std::string& literal);
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
  Format format_{};
  Entries entries_;
};

Document::Format json_format();
Document::Format toml_format();
Document::Format yaml_format();

/// The text as a string literal that all three formats read.
std::string string_literal(const std::string& text);

/// The start of a path that is the key `name`, which may have dots in it, as a count of parts. 0 if it starts
/// otherwise.
std::size_t parts_matching(Document::Path path, std::string_view name);

/// Bounds the work of listing a document's entries, since a few YAML aliases can stand for billions of them.
class ReadBudget {
 public:
  explicit ReadBudget(const std::string& text) : left_((std::size_t{16} << 20U) + 64 * text.size()) {}

  /// Accounts for one node, whose key and value have this many bytes. Throws std::length_error.
  void spend(std::size_t bytes, int depth);

 private:
  std::size_t left_;
};

}  // namespace supervise::supervisor
