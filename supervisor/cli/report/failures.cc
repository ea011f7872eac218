// Each failure, with its evidence and the trainer's last output, and each rescue that needed no restart.
#include <fmt/format.h>

#include "policies/decision/decide.h"
#include "supervisor/cli/report/html.h"
#include "supervisor/cli/report/sections.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/launch/monitoring/log_tail.h"
#include "supervisor/run_dir/rescue_notice.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::report {
namespace {

using namespace supervisor;

// Of a long list, the first few and the last are shown.
constexpr std::size_t first_shown = 10;
constexpr std::size_t last_shown = 30;
constexpr std::size_t max_lines = 100;

std::string quote_tail(const RunData& run, std::int64_t attempt, bool unfolded) {
  const auto tail = read_log_tail(attempt_folder(run.run_dir, attempt));
  if (!tail) {
    return note(fmt::format("No output was kept with its secrets masked. The raw logs, if any, are in {}.",
                            attempt_folder("", attempt).string()));
  }
  if (tail->lines.empty()) return note("It printed nothing.");
  std::string lines;
  for (const std::string& line : tail->lines) lines += text(line) + '\n';
  // The box is laid out in reverse, so that it opens scrolled to its end.
  return fmt::format("<details{}><summary>The end of rank-{}.log</summary><div><pre>{}</pre></div></details>\n",
                     unfolded ? " open" : "", tail->rank, lines);
}

std::string row(std::string_view label, const std::vector<std::string>& lines) {
  std::string html;
  for (std::size_t i = 0; i < std::min(lines.size(), max_lines); ++i) {
    if (!lines[i].empty()) html += "<dd>" + text(lines[i]) + "</dd>";
  }
  return html.empty() ? "" : fmt::format("<dt>{}</dt>{}\n", label, html);
}

std::vector<std::string> response(const History& history, const PastFailure& failure, const AttemptRecord* next) {
  const Decision& decision = failure.decision;
  const char* action = decision.action == Action::restart   ? "restarted"
                       : decision.action == Action::requeue ? "stopped"
                                                            : "gave up";
  std::string line = action;
  if (decision.action == Action::restart && next != nullptr && next->restored)
    line += ' ' + describe_resume(history, failure, next->restored->step, next->restored->from_memory);
  auto lines = policies::describe_changes(failure.knobs, policies::with_changes(failure.knobs, decision.changes));
  lines.insert(lines.begin(), decision.reason.empty() ? line : line + ": " + decision.reason);
  return lines;
}

std::string describe_failure(const RunData& run, const AttemptRecord& attempt, bool unfolded) {
  const PastFailure& failure = attempt.failure->failure;
  const Diagnosis& diagnosis = failure.diagnosis;
  const AttemptRecord* next = &attempt == &run.record.attempts.back() ? nullptr : &attempt + 1;
  return fmt::format(
      "<article id=\"attempt-{0}\"><h3><b class=\"badge failed\">{1}</b> {2} <em>attempt {0}, after {3}; exit code "
      "{4}</em></h3>\n<dl>{5}{6}{7}{8}</dl>\n{9}</article>\n",
      attempt.started.attempt, to_string(diagnosis.cause), text(headline(diagnosis)),
      time_in_words(attempt.failure->lasted), diagnosis.exit_code, row("Evidence", diagnosis.evidence),
      row("Location", {diagnosis.location}), row("Response", response(run.status.history(), failure, next)),
      row("Advice", {diagnosis.advice}), quote_tail(run, attempt.started.attempt, unfolded));
}

}  // namespace

std::string list_failures(const RunData& run) {
  std::vector<const AttemptRecord*> failed;
  for (const AttemptRecord& attempt : run.record.attempts) {
    if (attempt.failure) failed.push_back(&attempt);
  }
  std::string html;
  for (std::size_t i = 0; i < failed.size(); ++i) {
    if (i == first_shown && failed.size() > first_shown + last_shown) {
      html += note(fmt::format("{} more are in the journal.", failed.size() - first_shown - last_shown));
      i = failed.size() - last_shown;
    }
    html += describe_failure(run, *failed[i], failed.size() <= 3 || i + 1 == failed.size());
  }
  return html;
}

std::string list_rescues(const RunData& run) {
  const auto& rescues = run.record.rescues;
  std::string html;
  for (const event::Rescued& rescue : std::span(rescues).last(std::min(rescues.size(), last_shown))) {
    html += row(fmt::format("Step {}", rescue.step + (rescue.phase == Phase::eval ? 0 : 1)),
                {describe(rescue) + ", losing " + time_in_words(rescue.lost), rescue.batch, rescue.refusal,
                 rescue.changes_results.empty() ? "" : "can change results: " + rescue.changes_results});
  }
  const auto& lifts = run.record.lifts;
  for (const auto& [lift, lifted] : std::span(lifts).last(std::min(lifts.size(), last_shown))) {
    html += row(fmt::format("Step {}", lift.step),
                {fmt::format("lifted {}, {}", lifted.empty() ? "a remedy" : describe(lifted, lift.knobs),
                             lift.in_place ? "in place" : "by a restart"),
                 lift.adapted.empty() ? "" : "still changed: " + describe(lift.adapted, lift.knobs)});
  }
  if (html.empty()) return "";
  const std::string earlier =
      rescues.size() > last_shown
          ? note(fmt::format("{} earlier rescues are in the journal.", rescues.size() - last_shown))
          : "";
  return "<article><dl>" + html + "</dl></article>\n" + earlier;
}

std::string quote_last_output(const RunData& run) {
  const auto& attempts = run.record.attempts;
  if (attempts.empty() || attempts.back().failure) return "";
  return quote_tail(run, attempts.back().started.attempt, run.status.state != RunState::finished);
}

}  // namespace supervise::report
