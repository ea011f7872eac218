#include "policies/diagnosis/text/excerpt.h"

#include <algorithm>
#include <cctype>

#include "policies/knobs/spelling.h"

namespace supervise::policies {
namespace {

/// Whole words, unless the first alone is too long.
std::string_view first_words(std::string_view text, std::size_t width) {
  return text.size() <= width ? text : text.substr(0, std::min(text.rfind(' ', width), width));
}

/// Where the run of plain words that leads up to `at` begins. Going further back might take in a secret without its
/// name.
std::size_t start_of_phrase(std::string_view text, std::size_t at) {
  constexpr std::size_t max_lead_size = 60;
  const auto is_plain = [](char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0 || c == ' ' || c == ':'; };
  std::size_t start = at;
  for (std::size_t back = 1; back <= std::min(at, max_lead_size) && is_plain(text[at - back]); ++back) {
    if (text[at - back] == ' ') start = at - back + 1;
  }
  return start;
}

}  // namespace

std::string excerpt(std::string_view message, std::string_view decisive, std::size_t width) {
  message = trimmed(message);
  if (message.size() <= width) return std::string(message);
  const std::string_view whole_width = first_words(message, width);
  const std::size_t at = message.find(decisive);
  if (at == std::string_view::npos || at + decisive.size() <= whole_width.size())
    return std::string(whole_width) + " ...";

  const std::size_t resumed = start_of_phrase(message, at);
  const std::string_view head = first_words(message.substr(0, resumed), width / 3);
  const std::string_view rest = first_words(message.substr(resumed), width - head.size());
  const bool is_end = resumed + rest.size() == message.size();
  return std::string(trimmed(head)) + " ... " + std::string(rest) + (is_end ? "" : " ...");
}

}  // namespace supervise::policies
