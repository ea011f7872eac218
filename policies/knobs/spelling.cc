#include "policies/knobs/spelling.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace supervise::policies {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    auto diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const auto best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string plain_name(std::string_view name) {
  name = trimmed(name);
  std::string plain = lower_case(name.substr(std::min(name.find_first_not_of("-+"), name.size())));
  std::ranges::replace(plain, '-', '_');
  return plain;
}

const std::string* closest_match(std::string_view word, const std::vector<std::string>& choices) {
  const std::string plain = plain_name(word.substr(0, 100));
  const auto distance = [&](const std::string& choice) { return edit_distance(plain, plain_name(choice)); };
  auto nearest = std::ranges::min_element(choices, {}, distance);
  if (nearest != choices.end() && distance(*nearest) > std::max<std::size_t>(2, plain.size() / 3)) {
    nearest = std::ranges::find_if(choices, [&](const std::string& choice) {
      const std::string other = plain_name(choice);
      return std::min(plain.size(), other.size()) > 3 &&
             (other.find(plain) != std::string::npos || plain.find(other) != std::string::npos);
    });
  }
  return nearest == choices.end() ? nullptr : &*nearest;
}

std::string suggest(std::string_view word, const std::vector<std::string>& choices) {
  if (const std::string* match = closest_match(word, choices)) return fmt::format("did you mean '{}'?", *match);
  return fmt::format("the choices are {}", fmt::join(choices, ", "));
}

}  // namespace supervise::policies
