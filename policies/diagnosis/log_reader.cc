#include "policies/diagnosis/log_reader.h"

#include <algorithm>

namespace supervise::policies {
namespace {

constexpr std::size_t context_size = 4096;
constexpr std::size_t longest_clue = 1000;
constexpr int most_stacks = 64;
constexpr std::ptrdiff_t most_alike = 6;

bool is_warning(std::string_view text) {
  static const Pattern level(
      R"((?-i)\b(WARN(ING)?|INFO|DEBUG)\b|Warning\b|^warning\b|\[(warn(ing)?|info)\]|^\[?[WI]\d{3,4} )"
      R"(|^\[W |(^|: )[WI] )"
      R"(|(?i:\b(retrying|skipping|skipped|ignoring|non-?fatal|falling back|will retry|continuing|recover))\b)");
  // NCCL and the events of Kubernetes have no higher level for their errors.
  static const Pattern highest_level(R"((?-i)NCCL WARN|\bWarning\s+(Evicted|OOMKill|Preempt))");
  return level.found_in(text) && !highest_level.found_in(text) && !is_exception(text);
}

/// A progress bar has no newline, so a message may follow it on the same line. Returns where that message starts.
std::size_t end_of_bar(std::string_view text) {
  if (text.find("/s") == std::string_view::npos && text.find("s/") == std::string_view::npos) return text.size();
  static const Pattern bar(R"(\[[\d:]+(?:<[\d:?]+)?, +[\d.?]+ ?\w* ?\w*/\w+[^\]]*\] *)");
  const auto found = bar.groups(text);
  return found.empty() ? text.size() : static_cast<std::size_t>(found[0].data() - text.data()) + found[0].size();
}

}  // namespace

void LogReader::feed(std::string_view bytes) {
  splitter_.feed(bytes, [this](std::string_view line) { read_line(line); });
}

void LogReader::flush() {
  splitter_.flush([this](std::string_view line) { read_line(line); });
}

std::string_view LogReader::recent() const {
  return std::string_view(recent_).substr(recent_.size() - std::min(recent_.size(), context_size));
}

void LogReader::read_line(std::string_view raw) {
  if (const auto meaning = signatures_.own_meaning(raw)) {
    add(*meaning, without_prefix(raw));
    return;
  }
  while (!raw.empty()) {
    const auto end = end_of_bar(raw);
    read(without_prefix(raw.substr(0, end)));
    raw.remove_prefix(end);
  }
}

void LogReader::read(Line line) {
  own_account_.read(line.text, position().progress);
  auto& stack = stack_of(line);
  line.text = stack.without_margin(line.text);
  if (line.text.empty()) return;
  remember(line.text);
  auto meaning = signatures_.own_meaning(line.text);
  if (!meaning && stack.read(line.text)) {
    last_stack_ = stack.current();
    return;
  }
  last_line_ = line.text.substr(0, longest_clue);
  if (!meaning) meaning = Signatures::built_in_meaning(line.text, recent());
  if ((!meaning || meaning->weight == Weight::mention) && stack.is_exception(line.text)) meaning = Meaning{};
  const bool ordinary = (!meaning || meaning->weight <= Weight::faint) && !is_exception(line.text);
  if (ordinary && position_.read(line.text)) move_on();
  if (!meaning) return;
  if (meaning->weight == Weight::recovery) {
    position_.recover();
    move_on();
  } else if (meaning->weight != Weight::harmless) {
    add(*meaning, line);
  } else if (is_exception(line.text)) {
    stack.close();
  }
}

StackReader& LogReader::stack_of(const Line& line) { return stacks_[line.rank ? *line.rank % most_stacks : -1]; }

void LogReader::remember(std::string_view text) {
  if (recent_.size() > 4 * context_size) recent_.erase(0, recent_.size() - context_size);
  recent_.append(text).push_back('\n');
}

void LogReader::move_on() {
  last_stack_.reset();
  for (auto& [rank, stack] : stacks_) {
    if (!stack.awaits_exception()) stack.close();
  }
}

void LogReader::add(const Meaning& meaning, const Line& line) {
  Clue clue{meaning, std::string(trimmed(line.text).substr(0, longest_clue)), line.rank, stack_of(line).claim(),
            position()};
  if (!clue.rank) clue.rank = rank_named_in(clue.text);
  if (meaning.weight != Weight::own) {
    clue.warning = is_warning(line.text);
    if (clue.stack->ignored && is_exception(line.text)) clue.meaning.weight = std::min(meaning.weight, Weight::echo);
  }

  // A bug met while a known failure was being handled says nothing new.
  const auto handled = [&](const Clue& other) {
    return other.stack == clue.stack && other.meaning.weight >= Weight::symptom;
  };
  if (meaning.cause == Cause::program_error && meaning.weight == Weight::error && clue.stack->chained &&
      std::ranges::any_of(clues_, handled)) {
    clue.meaning.weight = Weight::echo;
  }
  keep(std::move(clue));
}

void LogReader::keep(Clue clue) {
  // Of many alike, the first since the last sign of life matter most: they are what the rest followed from.
  const auto alike = [&](const Clue& other) {
    return other.meaning.cause == clue.meaning.cause && other.meaning.weight == clue.meaning.weight &&
           other.warning == clue.warning;
  };
  if (std::ranges::count_if(clues_, alike) >= most_alike) {
    auto dropped = std::ranges::find_if(clues_, alike);
    if (dropped->position.activity == position().activity) {
      dropped = std::prev(std::find_if(clues_.rbegin(), clues_.rend(), alike).base());
    }
    clues_.erase(dropped);
  }
  clues_.push_back(std::move(clue));
}

}  // namespace supervise::policies
