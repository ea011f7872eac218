// A three-way merge, as of lines in version control. Words are split at blanks, since one may be a shell's string.
#include "supervisor/launch/network/command_merge.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

namespace supervise::supervisor {
namespace {

using Tokens = std::vector<std::string>;

constexpr char end_of_word = '\0';

Tokens split(const std::vector<std::string>& command) {
  Tokens tokens{""};
  for (const std::string& word : command) {
    for (const char letter : word + end_of_word) {
      if (letter == ' ' || letter == '\n' || letter == end_of_word) {
        tokens.insert(tokens.end(), {{letter}, ""});
      } else {
        tokens.back() += letter;
      }
    }
  }
  std::erase(tokens, "");
  return tokens;
}

std::vector<std::string> join(const Tokens& tokens) {
  std::vector<std::string> command{""};
  for (const std::string& token : tokens)
    token[0] == end_of_word ? command.push_back("") : void(command.back() += token);
  command.pop_back();
  return command;
}

/// For each token of `from`, its place in `to` along a longest common subsequence.
std::vector<std::optional<std::size_t>> align(const Tokens& from, const Tokens& to) {
  std::vector common(from.size() + 1, std::vector<std::uint32_t>(to.size() + 1));
  for (std::size_t i = from.size(); i-- > 0;) {
    for (std::size_t j = to.size(); j-- > 0;) {
      common[i][j] = from[i] == to[j] ? common[i + 1][j + 1] + 1 : std::max(common[i + 1][j], common[i][j + 1]);
    }
  }
  std::vector<std::optional<std::size_t>> places(from.size());
  for (std::size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    if (from[i] == to[j]) {
      places[i++] = j++;
    } else {
      ++(common[i + 1][j] >= common[i][j + 1] ? i : j);
    }
  }
  return places;
}

/// One version of the command, read from the front.
struct Version {
  Tokens tokens;
  std::size_t next = 0;

  /// Also passes over the token at `end`.
  std::span<const std::string> take_until(std::size_t end) {
    const std::size_t first = std::exchange(next, end + 1);
    return std::span(tokens).subspan(first, end - first);
  }
};

}  // namespace

std::vector<std::string> merge_commands(const std::vector<std::string>& given, const std::vector<std::string>& adapted,
                                        const std::vector<std::string>& own) {
  if (own == given) return adapted;
  if (adapted == given) return own;
  Version base{split(given)};
  Version theirs{split(adapted)};
  Version ours{split(own)};
  auto in_theirs = align(base.tokens, theirs.tokens);
  auto in_ours = align(base.tokens, ours.tokens);
  in_theirs.emplace_back(theirs.tokens.size());
  in_ours.emplace_back(ours.tokens.size());

  Tokens merged;
  const auto append = [&](std::span<const std::string> more) { merged.insert(merged.end(), more.begin(), more.end()); };
  for (std::size_t i = 0; i <= base.tokens.size(); ++i) {
    if (!in_theirs[i] || !in_ours[i]) continue;
    const auto before = base.take_until(i);
    const auto their_change = theirs.take_until(*in_theirs[i]);
    const auto our_change = ours.take_until(*in_ours[i]);
    const bool they_changed = !std::ranges::equal(their_change, before);
    if (!they_changed || (before.empty() && !std::ranges::equal(our_change, their_change))) append(our_change);
    if (they_changed) append(their_change);
    if (i < base.tokens.size()) merged.push_back(base.tokens[i]);
  }
  return join(merged);
}

}  // namespace supervise::supervisor
