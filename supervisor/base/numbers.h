#pragma once

#include <charconv>
#include <concepts>
#include <optional>
#include <string_view>

namespace supervise::supervisor {

/// Empty unless the whole text is a decimal number that fits the type.
template <std::integral Integer = int>
std::optional<Integer> parse_integer(std::string_view text) {
  Integer value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && stop == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

}  // namespace supervise::supervisor
