// Reading names and numbers as people type them.
#pragma once

#include <charconv>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace supervise::policies {

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);

/// Lower case, with underscores for dashes and no leading dashes or pluses: "--Batch-Size" gives "batch_size".
std::string plain_name(std::string_view name);

/// Empty unless the whole text is a decimal number that fits the type.
template <std::integral Integer = std::int64_t>
std::optional<Integer> parse_integer(std::string_view text) {
  Integer value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && stop == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// The choice that the word is most likely a misspelling of, or null if none is near.
const std::string* closest_match(std::string_view word, const std::vector<std::string>& choices);

/// "did you mean 'X'?" if a choice is near the word, else a list of the choices.
std::string suggest(std::string_view word, const std::vector<std::string>& choices);

}  // namespace supervise::policies
