#include "policies/diagnosis/log_reader.h"

#include <algorithm>

#include "policies/diagnosis/text/excerpt.h"

namespace supervise::policies {
namespace {

constexpr std::size_t context_size = 4096;
constexpr std::size_t max_clue_size = 1000;
constexpr int max_continuation_lines = 12;
constexpr int max_stacks = 64;
constexpr std::ptrdiff_t max_similar_clues = 6;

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

std::string Clue::shortened(std::size_t width) const {
  const bool must_cut = text.size() > width && meaning.pattern != nullptr;
  const auto decisive = must_cut ? meaning.pattern->groups(text) : std::vector<std::string_view>{};
  return excerpt(text, decisive.empty() ? "" : decisive.front(), width);
}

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
  if (const auto meaning = signatures_.user_meaning(raw)) {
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
  supervisor_log_.read(line.text, position().progress);
  read_wrapped_frame(line);
  auto& stack = stack_of(line);
  line.text = stack.without_margin(line.text);
  if (line.text.empty()) return;
  remember(line.text);
  auto meaning = signatures_.user_meaning(line.text);
  const bool is_part_of_stack = !meaning && stack.read(line.text);
  extend_messages(line, is_part_of_stack);
  if (is_part_of_stack) {
    last_stack_ = stack.current();
    return;
  }
  batch_sizes_.read(line.text);
  last_line_ = excerpt(line.text, {}, max_clue_size);
  if (!meaning) meaning = Signatures::built_in_meaning(line.text, recent());
  if ((!meaning || meaning->weight == Weight::mention) && stack.is_exception(line.text)) meaning = Meaning{};
  const bool ordinary = (!meaning || meaning->weight <= Weight::faint) && !is_exception(line.text);
  if (ordinary && position_.read(line.text)) close_stacks();
  if (!meaning) return;
  if (meaning->weight == Weight::recovery) {
    position_.recover();
    close_stacks();
  } else if (meaning->weight != Weight::harmless) {
    add(*meaning, line);
  } else if (is_exception(line.text)) {
    stack.close();
  }
}

// Joins a Python frame that a terminal has wrapped over several lines. Only the first of them has the prefix with the
// rank.
void LogReader::read_wrapped_frame(const Line& line) {
  constexpr std::size_t max_frame_size = 400;
  const std::string_view text = trimmed(line.text);
  if (text == "File" || text.starts_with("File \"")) {
    frame_start_ = is_python_frame(text) ? "" : text;
    frame_rank_ = line.rank;
  } else if (!frame_start_.empty()) {
    frame_start_ += text;
    const bool whole = is_python_frame(frame_start_);
    if (whole) stack_of({.rank = frame_rank_}).read(frame_start_);
    if (whole || frame_start_.size() > max_frame_size) frame_start_.clear();
  }
}

void LogReader::extend_messages(const Line& line, bool is_part_of_stack) {
  for (Clue& clue : clues_) {
    if (clue.continuation_lines_left == 0 || (line.rank && clue.rank && line.rank != clue.rank)) continue;
    if (is_part_of_stack || is_exception(line.text) || clue.position.activity != position().activity) {
      clue.continuation_lines_left = 0;
    } else {
      --clue.continuation_lines_left;
      clue.continuation.append("\n").append(line.text.substr(0, max_clue_size / 2));
    }
  }
}

StackReader& LogReader::stack_of(const Line& line) { return stacks_[line.rank ? *line.rank % max_stacks : -1]; }

void LogReader::remember(std::string_view text) {
  if (recent_.size() > 4 * context_size) recent_.erase(0, recent_.size() - context_size);
  recent_.append(text).push_back('\n');
}

void LogReader::close_stacks() {
  last_stack_.reset();
  for (auto& [rank, stack] : stacks_) {
    if (!stack.awaits_exception()) stack.close();
  }
}

void LogReader::add(const Meaning& meaning, const Line& line) {
  Clue clue{meaning, std::string(trimmed(line.text)), line.rank, stack_of(line).claim(), position()};
  if (!clue.rank) clue.rank = rank_named_in(clue.text);
  clue.text = clue.shortened(max_clue_size);
  clue.continuation_lines_left = max_continuation_lines;
  if (clue.text.starts_with("what():")) merge_with_terminate_line(clue);
  if (meaning.weight != Weight::user) {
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

// C++ names an uncaught exception's type on one line, and gives its message on the next. The message says more, but the
// type may be what names the cause.
void LogReader::merge_with_terminate_line(Clue& what) {
  for (Clue& type : clues_) {
    if (type.stack != what.stack || type.meaning.weight == Weight::user ||
        !type.text.starts_with("terminate called after"))
      continue;
    if (type.meaning.weight > what.meaning.weight) what.meaning = type.meaning;
    type.meaning = {.weight = Weight::echo};
  }
}

void LogReader::keep(Clue clue) {
  // Memory is bounded by keeping only a few similar clues. The first ones since the program's last sign of life are
  // kept, because the rest followed from them. Older ones are dropped first.
  const auto alike = [&](const Clue& other) {
    return other.meaning.cause == clue.meaning.cause && other.meaning.weight == clue.meaning.weight &&
           other.warning == clue.warning;
  };
  if (std::ranges::count_if(clues_, alike) >= max_similar_clues) {
    auto dropped = std::ranges::find_if(clues_, alike);
    if (dropped->position.activity == position().activity) {
      dropped = std::prev(std::find_if(clues_.rbegin(), clues_.rend(), alike).base());
    }
    clues_.erase(dropped);
  }
  clues_.push_back(std::move(clue));
}

}  // namespace supervise::policies
