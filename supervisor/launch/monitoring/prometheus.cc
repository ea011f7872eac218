#include "supervisor/launch/monitoring/prometheus.h"

#include <fmt/format.h>

#include <cmath>
#include <condition_variable>
#include <mutex>

#include "policies/diagnosis/text/line_splitter.h"
#include "supervisor/base/replace_file.h"
#include "supervisor/launch/monitoring/run_status.h"
#include "supervisor/launch/monitoring/summary.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char c : policies::printable(value, 4096)) {
    if (c == '"' || c == '\\') text += '\\';
    text += c;
  }
  return text + '"';
}

class Exposition {
 public:
  explicit Exposition(const std::string& run_dir) : run_(label("run_dir", run_dir)) {}

  /// Begins a metric. One that gets no value is left out.
  Exposition& metric(std::string_view name, std::string_view help) {
    name_ = fmt::format("supervise_{}", name);
    head_ =
        fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, name.ends_with("_total") ? "counter" : "gauge");
    return *this;
  }
  void value(auto number, const std::string& own_label = "") {
    text_ += fmt::format("{}{}{{{}{}{}}} {}\n", std::exchange(head_, ""), name_, run_, own_label.empty() ? "" : ",",
                         own_label, number);
  }
  template <typename Number>
  void value(std::optional<Number> number, const std::string& own_label = "") {
    if (number) value(*number, own_label);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string run_;
  std::string name_;
  std::string head_;
  std::string text_;
};

}  // namespace

std::string prometheus_text(const std::string& run_dir, const History& history, const std::optional<Live>& live) {
  Exposition out(run_dir);
  out.metric("updated_timestamp_seconds", "When this was written.").value(WallClock::to_time_t(WallClock::now()));
  out.metric("state", "1 for the state that the run is in.");
  const RunState now = history.ended ? history.ended->state : RunState::running;
  for (const RunState state : {RunState::running, RunState::stopped, RunState::finished, RunState::failed})
    out.value(state == now ? 1 : 0, label("state", to_string(state)));
  out.metric("step", "Finished updates.").value(current_step(history, live));
  if (history.newest) out.metric("durable_step", "The newest step on disk.").value(history.newest->step);
  out.metric("restarts_total", "Attempts that followed a failure.").value(history.restarts);
  out.metric("failures_total", "Failures, by cause.");
  // With the zeros, so that increase() sees a cause's first failure.
  auto failures = failures_by_cause(history);
  for (int cause = 0; cause <= static_cast<int>(Cause::disk_full); ++cause) failures[static_cast<Cause>(cause)] += 0;
  for (const auto& [cause, count] : failures) out.value(count, label("cause", to_string(cause)));
  out.metric("knob", "The value of each setting that a remedy has changed.");
  for (const auto& [name, value] : history.adapted) out.value(value, label("knob", name));
  if (!live) return out.text();

  out.metric("planned_steps", "The step at which training will end.").value(live->total_steps);
  out.metric("staged_step", "The newest step that a restart would find in memory.").value(live->staged_step);
  if (live->loss && std::isfinite(*live->loss)) out.metric("loss", "Rank 0's last loss.").value(live->loss);
  out.metric("memory_bytes", "Host memory that the job holds.").value(live->memory);
  out.metric("memory_limit_bytes", "Host memory that the job may hold.").value(live->memory_limit);
  out.metric("rank_memory_bytes", "Host memory that a rank and its descendants hold.");
  for (std::size_t rank = 0; rank < live->rank_memory.size(); ++rank)
    out.value(live->rank_memory[rank], label("rank", std::to_string(rank)));
  return out.text();
}

struct Textfile::Shared {
  void write_out(const std::filesystem::path& path) {
    std::unique_lock lock(mutex);
    for (bool troubled = false;;) {
      changed.wait(lock, [this] { return next || closed; });
      if (!next) return;
      const std::string text = *std::exchange(next, std::nullopt);
      writing = true;
      lock.unlock();
      std::optional<std::string> trouble;
      try {
        std::error_code shows_in_the_write;
        std::filesystem::create_directories(path.parent_path(), shows_in_the_write);
        replace_file(path, text, 0666);
      } catch (const std::exception& error) {
        trouble = error.what();
      }
      lock.lock();
      if (!std::exchange(troubled, trouble.has_value()) && trouble) problem = trouble;
      writing = false;
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::optional<std::string> next;
  std::optional<std::string> problem;
  bool writing = false;
  bool closed = false;
};

Textfile::Textfile(const std::filesystem::path& path) : shared_(std::make_shared<Shared>()) {
  start_thread([shared = shared_, path] { shared->write_out(path); }).detach();
}

Textfile::~Textfile() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->closed = true;
  shared_->changed.notify_all();
}

void Textfile::update(std::string text) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->next = std::move(text);
  shared_->changed.notify_all();
}

void Textfile::flush() {
  std::unique_lock lock(shared_->mutex);
  if (!shared_->changed.wait_for(lock, 5s, [this] { return !shared_->next && !shared_->writing; }))
    shared_->problem = "its file system does not answer";
}

std::optional<std::string> Textfile::take_problem() {
  const std::scoped_lock lock(shared_->mutex);
  return std::exchange(shared_->problem, std::nullopt);
}

}  // namespace supervise::supervisor
