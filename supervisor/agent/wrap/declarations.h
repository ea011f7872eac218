// The options that a Python script declares with argparse or click. They are read from its text: nothing is run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace supervise::supervisor {

/// One call such as `add_argument("-b", "--batch-size", type=int, default=32)`.
struct Declaration {
  std::vector<std::string> flags;  ///< Never empty.
  std::string text;                ///< All that stands between the brackets.

  /// The source of a keyword argument, such as `int` for "type". Nothing if the call has none.
  [[nodiscard]] std::optional<std::string> keyword(std::string_view name) const;
  /// The first flag with two dashes, or else the first.
  [[nodiscard]] const std::string& long_flag() const;
  /// The attribute that holds its value once the command is parsed.
  [[nodiscard]] std::string attribute() const;
  /// Nothing unless the default is a plain whole number.
  [[nodiscard]] std::optional<std::int64_t> default_number() const;
  /// Whether the default is missing, None, False or an empty string.
  [[nodiscard]] bool defaults_to_nothing() const;
};

std::vector<Declaration> find_declarations(std::string_view source);

}  // namespace supervise::supervisor
