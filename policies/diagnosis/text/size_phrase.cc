#include "policies/diagnosis/text/size_phrase.h"

#include <charconv>
#include <cmath>
#include <utility>

namespace supervise::policies {
namespace {

std::string expanded(std::string phrases) {
  for (auto at = phrases.find('@'); at != std::string::npos; at = phrases.find('@')) {
    phrases.replace(at, 1, R"((\d+(?:\.\d*)? ?(?:[kmgtpe](?:i?b|i?\b)|bytes|b)?))");
  }
  return phrases;
}

}  // namespace

SizePhrase::SizePhrase(std::string phrases) : pattern_(expanded(std::move(phrases))) {}

std::optional<std::uint64_t> SizePhrase::find(std::string_view text) const {
  const auto size = pattern_.capture(text);
  if (!size) return std::nullopt;
  const auto unit = size->find_first_not_of("0123456789. ");
  // Frameworks mean powers of 1024 whichever way they spell the unit.
  const auto power =
      unit == std::string_view::npos ? 0 : std::string_view("bkmgtpe").find(static_cast<char>((*size)[unit] | 0x20));
  const double value = std::ldexp(number_at(*size), static_cast<int>(10 * power));
  if (value >= 0x1p64) return std::nullopt;
  return static_cast<std::uint64_t>(value);
}

double number_at(std::string_view text) {
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

}  // namespace supervise::policies
