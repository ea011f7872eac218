#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "supervisor/base/json_fields.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/runs.h"
#include "supervisor/cli/status_text.h"

namespace supervise::cli {
namespace {

using namespace std::chrono_literals;
using namespace supervisor;

constexpr Duration watch_period = 1s;
constexpr Duration log_period = 10s;

std::string status_json(const RunStatus& status) {
  const History& history = status.history();
  const Live live = status.live.value_or(Live{});
  const std::vector<std::string> result_changes = history.result_changes();
  const MirrorStatus mirror = status.mirror.value_or(MirrorStatus{});
  const auto text_or_null = [](const std::string& text) { return text.empty() ? json::Json() : json::Json(text); };
  json::Json failures = json::Json::array();
  for (const PastFailure& failure : history.failures) failures.push_back(json::encode(failure.diagnosis));
  return json::dump({{"state", to_string(status.state)},
                     {"step", status.step()},
                     {"total_steps", json::encode(live.total_steps)},
                     {"staged_step", json::encode(live.staged_step)},
                     {"durable_step", history.newest ? json::Json(history.newest->step) : json::Json()},
                     {"mirrored_step", json::encode(mirror.step)},
                     {"mirror", text_or_null(mirror.location)},
                     {"mirror_problem", text_or_null(mirror.problem)},
                     {"steps_per_second", json::encode(status.steps_per_second)},
                     {"seconds_left", json::encode(status.time_left())},
                     {"loss", json::encode(live.loss)},
                     {"memory", status.live ? json::Json(live.memory) : json::Json()},
                     {"memory_limit", json::encode(live.memory_limit)},
                     {"gpu_memory", live.gpu ? json::Json(live.gpu->used) : json::Json()},
                     {"gpu_memory_total", live.gpu ? json::Json(live.gpu->total) : json::Json()},
                     {"nodes", history.nodes},
                     {"attempt", history.attempt},
                     {"restarts", history.restarts},
                     {"failures", failures},
                     {"knobs", json::encode(history.adapted)},
                     {"adaptation_cost", json::encode(status.adaptation_cost)},
                     {"rescues", history.rescues},
                     {"rescue_seconds", json::encode(history.lost_in_rescues)},
                     {"skipped_steps", history.skipped},
                     {"mode", history.mode()},
                     {"changes_results", !result_changes.empty()},
                     {"result_changes", result_changes}}) +
         '\n';
}

/// Shows each update of the status. On a terminal it redraws the table in place, and elsewhere it appends a line.
class Display {
 public:
  explicit Display(const Status& request) : request_(request) {}

  void show(const RunStatus& status) {
    fmt::print("{}", text_for(status));
    checked(std::fflush(stdout), "write to standard output");
  }

 private:
  std::string text_for(const RunStatus& status) {
    if (request_.json) return status_json(status);
    const bool last = !request_.watch || status.state != RunState::running;
    if (!last && !can_redraw(STDOUT_FILENO)) return next_line(status);
    const std::string table = status_table(status, Painter(STDOUT_FILENO));
    const auto drawn = std::exchange(lines_, std::ranges::count(table, '\n'));
    const std::string erase = drawn == 0 ? "" : fmt::format("\r\x1b[{}A\x1b[J", drawn);
    // Wrapping is off for a table that will be erased, so that its lines can be counted.
    return erase + (last ? table : "\x1b[?7l" + table + "\x1b[?7h");
  }

  std::string next_line(const RunStatus& status) {
    const std::int64_t attempt = status.history().attempt;
    if (std::exchange(attempt_, attempt) == attempt && Clock::now() < next_line_) return "";
    next_line_ = Clock::now() + log_period;
    return fmt::format("{} {}\n", timestamp(), status_line(status));
  }

  const Status& request_;
  std::ptrdiff_t lines_ = 0;
  std::int64_t attempt_ = 0;
  Time next_line_;
};

void list(const std::vector<std::filesystem::path>& runs) {
  std::size_t width = 0;
  for (const auto& run : runs) width = std::max(width, run.string().size());
  for (const auto& run : runs) {
    std::string words;
    try {
      words = status_in_a_list(read_run_status(run));
    } catch (const std::runtime_error& error) {
      words = error.what();
    }
    fmt::print("{:{}}  {}\n", run.string(), width, words);
  }
}

}  // namespace

int execute(const Status& request) {
  if (const auto runs = runs_under(request.run_dir); !runs.empty() && !request.json && !request.watch) {
    list(runs);
    return 0;
  }
  require_run(request.run_dir);
  for (Display display(request);;) {
    const Time start = Clock::now();
    const RunStatus status = read_run_status(request.run_dir);
    display.show(status);
    if (!request.watch || status.state != RunState::running) return 0;
    // A long journal is read less often.
    std::this_thread::sleep_for(std::max(watch_period, 10 * (Clock::now() - start)));
  }
}

}  // namespace supervise::cli
