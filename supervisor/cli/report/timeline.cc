// How the run's time passed, attempt by attempt and in all.
#include <fmt/format.h>

#include <array>

#include "supervisor/cli/report/html.h"
#include "supervisor/cli/report/plot.h"
#include "supervisor/cli/report/sections.h"
#include "supervisor/launch/monitoring/summary.h"

namespace supervise::report {
namespace {

using namespace supervisor;

constexpr double width = 1060;
constexpr double top = 22;
constexpr double bottom = 52;
constexpr double letter_width = 6.5;

std::string describe(const AttemptRecord& attempt) {
  std::string tip = fmt::format("attempt {}: {}", attempt.started.attempt, time_in_words(attempt.end - attempt.begin));
  if (attempt.started.ranks) tip += ", " + counted(*attempt.started.ranks, "rank");
  if (attempt.last_step) {
    tip += attempt.knows_first_step() ? fmt::format(", steps {} to {}", attempt.first_step(), *attempt.last_step)
                                      : fmt::format(", up to step {}", *attempt.last_step);
  }
  return tip;
}

/// Draws from left to right, and leaves out what would be too small or too crowded to see.
class TimelineBar {
 public:
  explicit TimelineBar(const Axis& x) : x_(x) {}

  void extend(Seconds until, std::string_view style, const std::string& tip) {
    const double right = x_(until.count());
    if (right - drawn_ < 0.75) return;
    bars_ += fmt::format(R"(<rect class="{}" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>)",
                         style, drawn_, top, right - drawn_, bottom - top, tip);
    drawn_ = right;
  }

  void name(Seconds from, Seconds until, const std::string& label) {
    const double left = x_(from.count()) + 6;
    if (left + letter_width * static_cast<double>(label.size()) > x_(until.count())) return;
    marks_ += fmt::format(R"(<text class="inside" x="{:.1f}" y="{}">{}</text>)", left, (top + bottom) / 2, label);
  }

  void flag(Seconds time, std::int64_t attempt, std::string_view cause) {
    const double at = x_(time.count());
    if (at - flagged_ < 2) return;
    flagged_ = at;
    const double half = letter_width * static_cast<double>(cause.size()) / 2;
    const double middle = std::clamp(at, half, width - half);
    const bool room = middle - half >= labelled_;
    if (room) labelled_ = middle + half + 4;
    marks_ +=
        fmt::format(R"(<a href="#attempt-{}"><title>{}</title><path class="flag" d="M{:.1f} {}V{}"/>{}</a>)", attempt,
                    cause, at, top - 6, bottom,
                    room ? fmt::format(R"(<text class="x cause" x="{:.1f}" y="11">{}</text>)", middle, cause) : "");
  }

  [[nodiscard]] std::string svg() const { return bars_ + '\n' + marks_ + '\n'; }

 private:
  const Axis& x_;
  double drawn_ = x_(0);
  double flagged_ = -width;
  double labelled_ = 0;
  std::string bars_;
  std::string marks_;
};

const char* name_of_work(const RunData& run) { return run.status.history().linked ? "training" : "running"; }

}  // namespace

std::string draw_timeline(const RunData& run) {
  const auto& attempts = run.record.attempts;
  if (attempts.empty()) return "";
  const Axis x(Unit::seconds, {0, run.record.length.count()}, {4, width - 18});
  TimelineBar bar(x);
  for (std::size_t i = 0; i < attempts.size(); ++i) {
    const AttemptRecord& attempt = attempts[i];
    const auto [ready, kept] = run.spent.times[i];
    const std::string tip = describe(attempt);
    bar.extend(ready, i > 0 && attempts[i - 1].failure ? "restarting" : "starting", tip);
    bar.extend(kept, "training", tip);
    bar.extend(attempt.end, "lost", tip);
    bar.name(ready, attempt.end, fmt::format("attempt {}", attempt.started.attempt));
    if (attempt.failure)
      bar.flag(attempt.end, attempt.started.attempt, to_string(attempt.failure->failure.diagnosis.cause));
  }
  std::string legend = key("starting", "starting") + key("training", name_of_work(run));
  if (!run.status.history().failures.empty())
    legend += key("lost", "work lost") + key("restarting", "restarting") + key("failure", "failure");
  const std::string waited = run.record.waited < Seconds(1)
                                 ? ""
                                 : fmt::format("{} with no supervisor are left out", time_in_words(run.record.waited));
  return fmt::format("<svg viewBox=\"0 0 {} {}\" role=\"img\">\n{}{}</svg>\n<p class=\"legend\">{}<em>{}</em></p>\n",
                     width, bottom + 22, draw_x_ticks(x, 10, bottom, bottom), bar.svg(), legend, waited);
}

std::string draw_time_spent(const RunData& run) {
  struct Activity {
    const char* style;
    const char* name;
    Seconds time;
  };
  const TimeSpent& spent = run.spent;
  const std::array<Activity, 6> activities{{{"training", name_of_work(run), spent.training},
                                            {"evaluating", "evaluating", spent.evaluating},
                                            {"saving", "saving", spent.saving},
                                            {"starting", "starting", spent.starting},
                                            {"restarting", "restarting", spent.restarting},
                                            {"lost", "work lost", spent.lost}}};
  Seconds total{};
  for (const Activity& activity : activities) total += activity.time;
  std::string rows;
  for (const auto& [style, name, time] : activities) {
    if (time <= Seconds{}) continue;
    // If the trainer's start-up was not timed, this is only the supervisor's part of a restart, which would mislead.
    if (spent.untimed_restarts > 0 && std::string_view(style) == "restarting" && time < Seconds(1)) continue;
    rows += fmt::format(R"(<tr><th>{0}</th><td class="meter"><i class="{1}" style="width:{2:.1f}%"></i></td>)"
                        "<td>{3}</td><td>{2:.1f}%</td></tr>\n",
                        name, style, 100 * time / total, time_in_words(time));
  }
  if (rows.empty()) return "";
  std::string html = "<table>\n" + rows + "</table>\n";
  if (spent.untimed_restarts > 0) html += note(fmt::format("Running includes {}.", describe_untimed(spent)));
  if (spent.presumed_from_start)
    html += note("No flag is known that makes the trainer resume, so a restart is taken to begin from the start.");
  return html;
}

}  // namespace supervise::report
