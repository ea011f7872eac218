#include "supervisor/cli/status_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "policies/diagnosis/text/line_splitter.h"
#include "policies/diagnosis/wording.h"
#include "policies/knobs/shell.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/launch/monitoring/summary.h"

namespace supervise::cli {
namespace {

using namespace supervisor;
using Parts = std::vector<std::string>;

constexpr std::size_t max_failures = 5;

std::string joined(Parts parts, std::string_view joint = ", ") {
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, joint));
}

template <typename Value>
std::string if_known(fmt::format_string<const Value&> form, const std::optional<Value>& value) {
  return value ? fmt::format(form, *value) : "";
}

std::string percent(auto part, auto whole) {
  return whole > 0 ? fmt::format(" ({:.0f}%)", std::floor(100 * static_cast<double>(part) / static_cast<double>(whole)))
                   : "";
}

std::string state(const RunStatus& status) {
  const std::string name(to_string(status.state));
  const auto& live = status.live;
  if (!live) return joined({name, status.reason()}, ": ");
  return fmt::format("{}{}, attempt {} for {}", name,
                     live->phase == Phase::unknown ? "" : fmt::format(" ({})", to_string(live->phase)), live->attempt,
                     time_in_words(live->elapsed));
}

std::string step(const RunStatus& status) {
  if (!status.history().linked && status.step() == 0) return "";
  std::string text = std::to_string(status.step());
  const auto& live = status.live;
  if (!live) return text;
  if (live->total_steps)
    text += fmt::format(" of {}{}", *live->total_steps, percent(status.step(), *live->total_steps));
  return joined({text, if_known("epoch {}", live->epoch), if_known("loss {:.4g}", live->loss)});
}

std::string speed(const RunStatus& status) {
  if (!status.steps_per_second) return "";
  const auto left = status.time_left();
  return joined({speed_in_words(*status.steps_per_second), left ? "about " + time_in_words(*left) + " left" : ""});
}

std::string memory(const RunStatus& status) {
  using policies::size_in_words;
  const auto& live = status.live;
  if (!live || live->memory == 0) return "";
  std::string text = size_in_words(live->memory);
  if (const auto limit = live->memory_limit) text += " of " + size_in_words(*limit) + percent(live->memory, *limit);
  return live->slots == 0 ? text : fmt::format("{}, with {} in snapshots", text, size_in_words(live->slots));
}

std::string gpu_memory(const RunStatus& status) {
  if (!status.live || !status.live->gpu) return "";
  const auto [used, total] = *status.live->gpu;
  return policies::size_in_words(used) + " of " + policies::size_in_words(total) + percent(used, total);
}

std::string saved(const RunStatus& status) {
  const auto& durable = status.history().newest;
  return joined({status.live ? if_known("step {} in memory", status.live->staged_step) : "",
                 durable ? fmt::format("step {} on disk", durable->step) : ""});
}

std::string mirrored(const MirrorStatus& mirror) {
  const std::string held = mirror.checkpoint.empty() ? "no checkpoint yet" : mirror.checkpoint;
  return joined({held + " in " + mirror.location, mirror.problem}, "; it is falling behind: ");
}

std::string nodes(const History& history) {
  if (history.nodes == history.planned_nodes) return history.nodes == 1 ? "" : std::to_string(history.nodes);
  return fmt::format("{}; it began on {}", history.nodes, history.planned_nodes);
}

std::string command(const History& history) {
  Parts words = history.started ? history.started->command : Parts{};
  for (std::string& word : words) word = policies::shell_quote(word);
  return joined(words, " ");
}

Colour colour_of(RunState state) {
  return state == RunState::failed ? Colour::red : state == RunState::stopped ? Colour::yellow : Colour::green;
}

}  // namespace

std::string status_table(const RunStatus& status, const Painter& paint) {
  const History& history = status.history();
  std::string table;
  const auto row = [&](std::string_view label, std::string value, Colour colour = Colour::none) {
    std::ranges::replace(value, '\n', ' ');
    if (!value.empty()) table += fmt::format("{:10}{}\n", label, paint(colour, policies::printable(value, 1000)));
  };
  const auto& live = status.live;
  const bool tight = live && live->memory_limit && live->memory > *live->memory_limit / 10 * 9;
  row("state", state(status), colour_of(status.state));
  row("command", command(history));
  row("step", step(status));
  row("speed", speed(status));
  row("memory", memory(status), tight ? Colour::yellow : Colour::none);
  row("gpu", gpu_memory(status));
  row("nodes", nodes(history));
  row("saved", saved(status));
  if (const auto& mirror = status.mirror)
    row("mirror", mirrored(*mirror), mirror->problem.empty() ? Colour::none : Colour::yellow);
  row("restarts", std::to_string(history.restarts));
  row("rescues", describe_rescues(history));
  row("changed", describe_knobs(history));
  if (status.adaptation_cost) row("cost", describe_adaptation_cost(*status.adaptation_cost));
  for (const std::string& change : history.result_changes())
    row("caution", "can change results: " + change, Colour::yellow);
  const std::size_t count = history.failures.size();
  if (count > max_failures) row("in all", fmt::format("{}; the last {}:", describe_failures(history), max_failures));
  for (std::size_t i = count - std::min(count, max_failures); i < count; ++i) {
    const Diagnosis& diagnosis = history.failures[i].diagnosis;
    row("failure", fmt::format("{}: {}", to_string(diagnosis.cause), headline(diagnosis)));
  }
  if (const auto& damaged = status.journal.damaged_lines; !damaged.empty())
    row("damage", fmt::format("line {} of {} was passed over", damaged.front(), journal_name), Colour::yellow);
  return table;
}

std::string status_in_a_list(const RunStatus& status) {
  return fmt::format("{:8}  {}", to_string(status.state), policies::printable(command(status.history()), 100));
}

std::string status_line(const RunStatus& status) {
  const auto labelled = [](const char* label, const std::string& value) { return value.empty() ? "" : label + value; };
  return policies::printable(
      joined({state(status), labelled("step ", step(status)), speed(status), labelled("memory ", memory(status)),
              labelled("gpu ", gpu_memory(status)), saved(status), counted(status.history().restarts, "restart"),
              status.history().result_changes().empty() ? "" : "results can change"},
             "; "),
      1000);
}

}  // namespace supervise::cli
