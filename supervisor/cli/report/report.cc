#include "supervisor/cli/report/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "checkpoint/store/store.h"
#include "policies/knobs/shell.h"
#include "supervisor/cli/report/html.h"
#include "supervisor/cli/report/sections.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/launch/monitoring/summary.h"

namespace supervise::report {
namespace {

using namespace supervisor;

constexpr std::string_view style_sheet =
#include "style.inc"
    ;

// The page has no script and loads nothing, and the policy would hold it to that even if some text escaped.
constexpr std::string_view layout = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}: {state}</title>
<style>{style}</style></head><body>
<header><h1>{name} <b class="badge {state}">{state}</b></h1>
{heading}</header>
{timeline}<div class="pair">{memory}{gpu}{loss}{checkpoints}{time}</div>
{failures}{rescues}{output}<footer>Written by supervise {version} at {now}. Secrets that it recognises are masked.</footer>
</body></html>
)";

RunData read_run_data(const std::filesystem::path& run_dir) {
  RecordReader reader(run_dir);
  RunData run{run_dir};
  run.status = read_run_status(run_dir, std::ref(reader));
  run.record = reader.finish();
  run.spent = account_for(run.record);
  return run;
}

std::string to_the_second(WallTime time) { return timestamp(time).substr(0, 19).replace(10, 1, " ") + " UTC"; }

/// Checks only the journal and the manifests, which is quick. `supervise verify` reads every byte.
std::vector<std::string> find_damage(const RunData& run) {
  std::vector<std::string> damage;
  const auto& lines = run.status.journal.damaged_lines;
  if (!lines.empty()) {
    damage.push_back(fmt::format("{} has {}, the first being line {}", journal_name,
                                 counted(std::ssize(lines), "damaged line"), lines.front()));
  }
  if (!run.status.history().started) damage.push_back(fmt::format("{} has no record of a start", journal_name));
  const checkpoint::Store store(run.run_dir);
  for (const checkpoint::SnapshotId id : store.ids()) {
    try {
      std::ignore = store.describe(id);
    } catch (const checkpoint::Gone&) {
      continue;
    } catch (const std::runtime_error& error) {
      if (damage.size() < 10) damage.emplace_back(error.what());
    }
  }
  return damage;
}

std::string tiles(const RunData& run) {
  const RunStatus& status = run.status;
  const History& history = status.history();
  std::string html;
  const auto tile = [&](std::string_view label, const auto& value) {
    html += fmt::format("<div><b>{}</b>{}</div>", value, label);
  };
  if (history.linked || status.step() > 0) {
    const auto total = status.live ? status.live->total_steps : std::nullopt;
    tile(total ? fmt::format("of {} steps", *total) : "steps", status.step());
  }
  tile("in all", time_in_words(run.record.length));
  if (const auto left = status.time_left()) tile("left", time_in_words(*left));
  tile(history.restarts == 1 ? "restart" : "restarts", history.restarts);
  if (history.rescues > 0)
    tile(history.rescues == 1 ? "rescue within a step" : "rescues within a step", history.rescues);
  if (history.restarts > 0 && run.spent.cost_is_telling())
    tile(run.spent.untimed_restarts > 0 ? "or more lost to failures" : "lost to failures",
         time_in_words(run.spent.cost()));
  if (run.spent.lost_steps > 0) tile("steps done again", run.spent.lost_steps);
  if (history.ended) tile("exit code", history.ended->exit_code);
  return "<div class=\"tiles\">" + html + "</div>\n";
}

std::string heading(const RunData& run) {
  const History& history = run.status.history();
  std::string html;
  if (const auto& started = history.started) {
    std::vector<std::string> words;
    for (const std::string& word : started->command) words.push_back(policies::shell_quote(word));
    html += fmt::format("<p><code>{}</code></p>\n", text(fmt::format("{}", fmt::join(words, " "))));
    html += note(fmt::format("Begun{}. Last run on {}{}{}.",
                             run.record.began ? " " + to_the_second(*run.record.began) : "", text(started->host),
                             started->nodes > 1 ? fmt::format(", one of {} nodes", started->nodes) : "",
                             history.ranks ? ", with " + counted(*history.ranks, "rank") : ""));
  }
  html += tiles(run);
  const auto callout = [&](std::string_view kind, std::string_view label, const std::string& words) {
    if (!words.empty()) html += fmt::format("<p class=\"callout {}\"><b>{}</b> {}</p>\n", kind, label, text(words));
  };
  const bool failed = run.status.state == RunState::failed;
  callout(failed ? "failed" : "stopped", failed ? "Gave up:" : "Stopped:", run.status.reason());
  for (const std::string& damage : find_damage(run)) callout("failed", "Damage:", damage);
  // If the run failed, its adapted knobs did not help, so they are not recommended for next time.
  const std::string next_time = failed ? "" : describe_next_time(history);
  callout("running",
          next_time.empty() ? "Changed:" : "Next time:", next_time.empty() ? describe_knobs(history) : next_time);
  if (const auto cost = run.status.adaptation_cost) callout("running", "Speed:", describe_adaptation_cost(*cost));
  for (const std::string& change : history.result_changes()) callout("stopped", "Can change results:", change);
  return html;
}

}  // namespace

std::string make_report(const std::filesystem::path& run_dir) {
  const RunData run = read_run_data(run_dir);
  return fmt::format(layout, fmt::arg("name", text(std::filesystem::canonical(run_dir).filename().string())),
                     fmt::arg("state", to_string(run.status.state)), fmt::arg("style", style_sheet),
                     fmt::arg("heading", heading(run)),
                     fmt::arg("timeline", section("timeline", "Attempts", draw_timeline(run))),
                     fmt::arg("memory", section("memory", "Host memory", draw_memory(run))),
                     fmt::arg("gpu", section("gpu", "GPU memory", draw_gpu_memory(run))),
                     fmt::arg("loss", section("loss", "Loss", draw_loss(run))),
                     fmt::arg("checkpoints", section("checkpoints", "Checkpoints", draw_checkpoints(run))),
                     fmt::arg("time", section("time", "Where the time went", draw_time_spent(run))),
                     fmt::arg("failures", section("failures", "Failures", list_failures(run))),
                     fmt::arg("rescues", section("rescues", "Rescued steps and lifted remedies", list_rescues(run))),
                     fmt::arg("output", section("output", "Last output", quote_last_output(run))),
                     fmt::arg("version", SUPERVISE_VERSION), fmt::arg("now", to_the_second(WallClock::now())));
}

}  // namespace supervise::report
