// What the parsers of all commands share. arguments.cc has the definitions, since each file that includes CLI11 takes
// long to compile.
#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "supervise/error.h"
#include "supervisor/base/numbers.h"
#include "supervisor/cli/arguments.h"

namespace supervise::cli {

using Words = std::vector<std::string>;

/// Returns the help, if it was asked for. Throws Error.
std::optional<Help> parse(CLI::App& app, Words words);
Error unknown_option(const std::string& word, const CLI::App& app);
std::filesystem::path parse_path(const std::string& text);

/// Adds an option whose text `read` turns into a value, and whose errors name the option.
template <typename Value, typename Read>
CLI::Option* add_parsed(CLI::App& app, const std::string& name, Value& value, Read read, const std::string& help) {
  const auto assign = [&value, read, name](const std::string& text) {
    try {
      value = read(text);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: {}", name, error.what()), error.hint());
    }
  };
  return app.add_option_function<std::string>(name, assign, help);
}

/// Unlike CLI11's own reading, it takes neither "" as 0 nor "010" as octal.
template <typename Integer>
Integer parse_integer(const std::string& text) {
  if (const auto value = supervisor::parse_integer<Integer>(text)) return *value;
  throw Error(fmt::format("'{}' is not a whole number in range", text), "see `supervise --help`");
}

}  // namespace supervise::cli
