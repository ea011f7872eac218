#include "policies/diagnosis/root_cause.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "policies/diagnosis/memory.h"
#include "policies/diagnosis/stack_phase.h"
#include "policies/diagnosis/wording.h"

namespace supervise::policies {
namespace {

// It takes two lines of progress to show that, since one can come from a rank that has not noticed the failure yet, or
// from a buffer that was flushed at exit.
bool training_continued(const Clue& clue, const Position& now) { return now.progress - clue.position.progress >= 2; }

bool has_frames(const Clue& clue) {
  return clue.stack && clue.stack->innermost() != nullptr && !clue.stack->is_of_launcher_or_watchdog();
}

bool is_stop_request(const Clue& clue) {
  return clue.meaning.cause == Cause::preempted && clue.meaning.weight >= Weight::symptom;
}

/// Whether the output after the clue shows that the program recovered from it, trained on, or was started again.
bool outlived(const Clue& clue, const Position& now) {
  if (now.recoveries > clue.position.recoveries) return true;
  // A log may hold several attempts, one after another.
  const bool started_again = now.starts > clue.position.starts;
  if (started_again && (clue.position.under_way() || is_stop_request(clue))) return true;
  if (started_again && clue.meaning.cause == Cause::bad_checkpoint && !has_frames(clue)) return true;
  // A job that is told to stop trains on through its grace period.
  constexpr std::uint64_t max_grace_steps = 2000;
  if (is_stop_request(clue)) return now.progress - clue.position.progress > max_grace_steps;
  return clue.warning ? now.activity > clue.position.activity : training_continued(clue, now);
}

/// Buffered stdout lands after the traceback that ended a program, which then only seems to have been survived.
bool may_have_been_last(const Clue& clue, const Position& now) {
  constexpr std::uint64_t lines_in_a_buffer = 500;
  return !clue.warning && has_frames(clue) && now.recoveries == clue.position.recoveries &&
         now.progress - clue.position.progress <= lines_in_a_buffer;
}

/// The clue's weight, lowered if it was only a warning or if the program showed signs of life after it.
Weight weight_at(const Clue& clue, const Position& now) {
  const auto weight = clue.meaning.weight;
  if (weight == Weight::user || (clue.meaning.cause == Cause::diverged && !clue.warning)) return weight;
  if (is_stop_request(clue)) return training_continued(clue, now) ? Weight::death : weight;
  if (clue.warning && weight != Weight::symptom && weight != Weight::death) return std::min(weight, Weight::warned);
  const bool bug = clue.meaning.cause == Cause::program_error && weight == Weight::error;
  // Libraries print a traceback for optional imports that fail, so such an error counts only if nothing else went
  // wrong.
  static const Pattern failed_import("^(ModuleNotFound|Import)Error");
  if (bug && failed_import.found_in(clue.text)) return Weight::doubted;
  const bool lived_on = now.progress > clue.position.progress || (bug && now.activity > clue.position.activity);
  return lived_on ? std::min(weight, Weight::doubted) : weight;
}

/// After a request to stop or a timeout, processes are torn down and fail in all kinds of ways. So the clues that
/// follow weigh no more than that request or timeout, unless they are proof of a cause.
void discount_teardown(std::vector<Clue>& clues, const Position& now) {
  const auto start = std::ranges::find_if(clues, [&](const Clue& clue) {
    const bool timeout = clue.meaning.cause == Cause::hang && clue.meaning.weight == Weight::symptom && !clue.warning;
    return (timeout && clue.position.activity == now.activity) ||
           (is_stop_request(clue) && !training_continued(clue, now));
  });
  if (start == clues.end()) return;
  for (auto& clue : std::ranges::subrange(std::next(start), clues.end())) {
    if (clue.meaning.weight < Weight::proof) clue.meaning.weight = std::min(clue.meaning.weight, start->meaning.weight);
  }
}

std::vector<Clue>::iterator heaviest(std::vector<Clue>& clues) {
  return std::ranges::max_element(clues, {}, [](const Clue& clue) { return clue.meaning.weight; });
}

}  // namespace

Phase phase_of(const RootCause& root_cause, const Position& logged, const Position& end) {
  const Clue& clue = root_cause.clue;
  if (clue.meaning.phase) return *clue.meaning.phase;
  const Cause cause = clue.meaning.cause;
  const StackPhase task = phase_of_largest_task(clue.continuation);
  const bool lists_task = task.sure != Phase::unknown || task.plain != Phase::unknown;
  const StackPhase shown = lists_task ? task : phase_shown_by(clue.stack.get(), clue.text);
  if (shown.sure != Phase::unknown) return shown.sure;
  if (cause == Cause::bad_checkpoint || cause == Cause::port_in_use) return Phase::startup;
  // A line may announce training before the last of the setting up, and nothing need announce the end of a save.
  if (shown.plain == Phase::startup && logged.progress == 0 && logged.phase != Phase::eval) return Phase::startup;
  if (shown.plain == Phase::eval || shown.weak == Phase::eval) return Phase::eval;
  if (shown.plain == Phase::train && logged.phase != Phase::eval) return Phase::train;
  if (logged.under_way()) return logged.phase;
  if (shown.plain != Phase::unknown) return shown.plain;
  for (const auto& other : root_cause.others) {
    const StackPhase seen = phase_shown_by(other.stack.get(), other.text);
    if (seen.sure != Phase::unknown) return seen.sure;
    if (seen.plain != Phase::unknown) return seen.plain;
  }
  if (end.under_way()) return end.phase;
  if (cause == Cause::diverged) return Phase::train;
  // A bug in main() with no step printed most likely struck at once. A shortage or a signal may come at any time.
  const bool weak_counts = shown.weak != Phase::startup || cause == Cause::program_error;
  return shown.weak != Phase::unknown && weak_counts ? shown.weak : logged.phase;
}

int signal_of(const Ending& ending) {
  constexpr int last_standard_signal = 31;
  if (ending.signal != 0) return ending.signal;
  if (ending.code > 128 && ending.code <= 128 + last_standard_signal) return ending.code - 128;
  // Python's sys.exit(-9), with which launchers pass on a child's SIGKILL.
  for (const int signal : {SIGKILL, SIGSEGV}) {
    if (ending.code == 256 - signal || ending.code == -signal) return signal;
  }
  return 0;
}

Clue clue_from(const Ending& ending, Process process, const LogReader& log) {
  const int signal = signal_of(ending);
  const bool is_child = process == Process::descendant;
  // A signal's meaning can depend on the output before it, so it comes from the table of signatures. The table is
  // asked in a fixed form, which is independent of the sentence that the user is shown.
  const std::string key =
      fmt::format("<{}> {}", is_child ? "child" : "process",
                  signal != 0 ? "by " + signal_name(signal) : fmt::format("with code {}", ending.code));
  const std::string how =
      signal != 0 ? "was ended by " + signal_name(signal) : fmt::format("exited with code {}", ending.code);
  return {.meaning = Signatures::built_in_meaning(key, log.recent()).value_or(Meaning{.weight = Weight::mention}),
          .text = fmt::format("{} {}", is_child ? "a child process" : "the process", how),
          .position = log.position(),
          .ending = ending};
}

std::optional<RootCause> find_root_cause(const LogReader& log, std::vector<Clue> endings) {
  std::vector<Clue> live;
  std::vector<Clue> survived;
  for (auto clue : log.clues()) {
    const bool stale = outlived(clue, log.position());
    clue.meaning.weight = weight_at(clue, log.position());
    if (!stale) {
      live.push_back(std::move(clue));
    } else if (may_have_been_last(clue, log.position())) {
      survived.insert(survived.begin(), std::move(clue));
    }
  }
  std::ranges::move(endings, std::back_inserter(live));
  if (live.empty() && survived.empty()) return std::nullopt;
  discount_teardown(live, log.position());

  const bool unexplained = live.empty() || heaviest(live)->meaning.weight <= Weight::echo;
  const bool falls_back = unexplained && !survived.empty();
  auto& candidates = falls_back ? survived : live;
  const auto root = heaviest(candidates);
  RootCause root_cause{.clue = std::move(*root), .outlived = falls_back};
  candidates.erase(root);
  root_cause.others = std::move(live);
  if (!has_frames(root_cause.clue)) {
    // A launcher reports a crash after the crashed process has printed its stack.
    const auto same = std::ranges::find_if(root_cause.others, [&](const Clue& other) {
      return has_frames(other) && other.meaning.cause == root_cause.clue.meaning.cause;
    });
    if (same != root_cause.others.end()) root_cause.clue.stack = same->stack;
    if (!root_cause.clue.stack) root_cause.clue.stack = log.last_stack();
  }
  if (root_cause.clue.meaning.cause == Cause::killed && shows_full_memory(log.recent())) {
    root_cause.clue.meaning.cause = Cause::host_memory;
  }
  root_cause.phase = phase_of(root_cause, root_cause.clue.position, log.position());
  root_cause.batch_sizes = log.batch_sizes();
  root_cause.last_line = log.last_line();
  return root_cause;
}

}  // namespace supervise::policies
